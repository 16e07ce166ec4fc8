#pragma once

#include "kernels/dnn/window.h"
#include "tensor/tensor.h"

namespace runnel {

// A convolution with few output channels leaves most lanes of the panel kernel empty. This one makes several
// neighbouring pixels at once, as the channels of one, with a wider filter that holds a shifted copy of the
// real one for each. Its other weights are zeros, which change no finite sum.
class SpreadConvolution {
 public:
  // By a count of operations. 1 stands for the plain product.
  static int64_t PixelsFor(const ConvShape& shape);

  SpreadConvolution(const ConvShape& shape, int64_t pixels);

  Tensor Spread(const Tensor& filter) const;
  // False if a sum is not finite, which it may have caught from outside its window.
  bool Convolve(const Tensor& input, const Tensor& spread, float* output) const;

 private:
  const ConvShape& shape_;
  const int64_t pixels_;
  const ConvShape wide_;
};

}  // namespace runnel
