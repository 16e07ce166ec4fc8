#pragma once

#include <span>

#include "kernels/dnn/epilogue.h"
#include "kernels/dnn/window.h"
#include "tensor/tensor.h"

namespace runnel {

// Winograd's convolution of float images by 3x3 filters. It makes square tiles of the output, 2 or 4 pixels
// wide, with 4/9 or 1/4 of the direct sum's multiplications. winograd_guard.h says where it is as right.
class Winograd {
 public:
  // By a count of operations, so the choice is the same in every process. 0 stands for the direct sum.
  static int TileSizeFor(const ConvShape& shape);

  Winograd(const ConvShape& shape, int tile_size) : shape_(shape), tile_size_(tile_size) {}

  Tensor Transform(const Tensor& filter) const;
  // Makes only these tiles, which are numbered row by row and on through the batch.
  void Convolve(const float* input, const Tensor& transformed, std::span<const int64_t> tiles,
                const Epilogue& epilogue, float* output) const;

 private:
  ConvShape shape_;
  int tile_size_;
};

// The same in bfloat16, with tiles of 2 pixels: larger ones would lose too many of its digits. The input has
// an even number of channels, and the epilogue may have any codings.
Tensor TransformToBFloat16(const Tensor& filter);
void ConvolveBFloat16ByWinograd(const ConvShape& shape, const void* input, const Tensor& transformed,
                                const Epilogue& epilogue, void* output);

}  // namespace runnel
