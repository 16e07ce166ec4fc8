#pragma once

#include "ops/xla/axes.h"

namespace runnel::xla {

// Start indices of any integer dtype. Those too large for int64 become its largest value.
Axes ReadStarts(const Tensor& indices);

// What XlaPad adds before, after and between the elements of each axis. A negative margin crops.
struct Padding {
  // From a matrix of (low, high) pairs, and the steps at which the elements are to lie.
  static Padding Of(const Tensor& pairs, const Axes& dilations);

  Shape Around(const Shape& shape) const;
  Tensor Apply(const Tensor& x, const Tensor& value) const;

  Axes low;
  Axes high;
  Axes interior;
};

}  // namespace runnel::xla
