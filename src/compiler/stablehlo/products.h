#pragma once

#include <optional>

#include "compiler/stablehlo/value.h"
#include "formats/xla_dimensions.h"

namespace runnel::stablehlo {

// A convolution whose window is known before the step. The lists have an entry, or for `padding` a pair, for
// each spatial axis.
struct ConvolutionWindow {
  XlaDimensions numbers;
  Axes strides;
  Axes padding;
  Axes input_dilations;
  Axes filter_dilations;
  int64_t feature_groups = 1;
  int64_t batch_groups = 1;

  // Whether Conv2D or one of its kin can compute it.
  bool IsOrdinary(DType dtype) const;
};

// For a window that IsOrdinary.
Endpoint EmitConvolution(Emitter& emit, const Value& input, const Value& filter, ConvolutionWindow window);

}  // namespace runnel::stablehlo
