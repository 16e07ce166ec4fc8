#pragma once

#include "kernels/dnn/window.h"
#include "tensor/tensor.h"

namespace runnel {

// Images here have their channels on the last axis. Padding counts in neither a maximum nor an average.

void PoolImages(PoolKind kind, const Window& window, const Tensor& input, Tensor& output);
Tensor MaxPoolGradient(const Window& window, const Tensor& input, const Tensor& output_gradient);
Tensor AveragePoolGradient(const Window& window, const Shape& input_shape, const Tensor& output_gradient);

// For each output element, the flat position in `input` of its window's first maximum, as int64. It is
// -1 for a window that holds only padding.
Tensor LocateMaxima(const Window& window, const Tensor& input, const Shape& output_shape);

// The elements of `from` at `positions`, and its transpose: a tensor of `shape` in which each position
// holds the sum of its `values`. A position of -1 reads zero and adds to nothing.
Tensor GatherMaxima(const Tensor& from, const Tensor& positions);
Tensor ScatterToMaxima(const Tensor& values, const Tensor& positions, const Shape& shape);

}  // namespace runnel
