#pragma once

#include "kernels/copy.h"
#include "ops/xla/axes.h"

namespace runnel::xla {

// A window that slides over every axis of a tensor that is already padded.
struct SlidingWindow {
  SlidingWindow(const Shape& input, const Axes& window, const Axes& strides, const Axes& dilations);

  // Where one element of the window lies in the input, for each of the window's positions.
  Layout Element(int64_t element) const;

  Shape sizes;
  Shape positions;
  // The strides through the input of the window's positions, and of the elements within it.
  Dims position_strides;
  Dims element_strides;
};

}  // namespace runnel::xla
