#pragma once

#include "compute/dnn/epilogue.h"
#include "compute/dnn/window.h"
#include "tensor/tensor.h"

namespace runnel {

// Winograd's convolution of float images by 3x3 filters. It makes square tiles of the output, 2 or 4 pixels
// wide, with 4/9 or 1/4 of the direct sum's multiplications.
class Winograd {
 public:
  static bool Suits(const ConvShape& shape);
  // The transforms would spread a NaN or an infinity over a tile, and could overflow. False if the image or
  // filter has a value for which that might happen.
  static bool IsTame(const Tensor& values);

  Winograd(const ConvShape& shape, int tile_size) : shape_(shape), tile_size_(tile_size) {}

  int64_t tiles() const;
  Tensor Transform(const Tensor& filter) const;
  void Convolve(const float* input, const Tensor& transformed, const Epilogue& epilogue, float* output) const;

 private:
  ConvShape shape_;
  int tile_size_;
};

}  // namespace runnel
