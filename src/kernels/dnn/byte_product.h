#pragma once

#include <optional>

#include "kernels/dnn/weight_cache.h"
#include "kernels/dnn/window.h"
#include "tensor/tensor.h"

namespace runnel {

// Signed or unsigned bytes, of any dtype, that count from the code `zero`.
struct ByteOperand {
  const Tensor& codes;
  int64_t zero = 0;
};

// One node's exact products of bytes, on the int8 kernel. Thread-safe.
class ByteProduct {
 public:
  explicit ByteProduct(bool are_weights_constant) : packed_(are_weights_constant) {}

  // A convolution with one group, as int32 [pixels, output channels]. Empty if the processor lacks the
  // instructions, a tensor is empty, or a zero is no byte.
  std::optional<Tensor> Convolve(const ConvShape& shape, ByteOperand input, ByteOperand filter) const;
  // The same for dense matrices: `b` is [k, n], and `a` has rows of k.
  std::optional<Tensor> Multiply(ByteOperand a, ByteOperand b) const;

 private:
  mutable WeightCache packed_;
};

}  // namespace runnel
