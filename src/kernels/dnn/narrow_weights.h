#pragma once

#include "kernels/dnn/matmul_shape.h"
#include "tensor/tensor.h"

namespace runnel {

// `count` numbers, filled up to whole words.
inline int64_t InWholeWords(int64_t count, Coding coding) {
  return count + (-count & (coding.per_word() - 1));
}

// The panels of a dense matrix [taps * inputs, columns] of bfloat16 or int8, as float words. Each tap's
// inputs are filled up with zeros to whole words, as the channels of the left operand must be.
Tensor PackWords(const Tensor& weights, int64_t taps, int64_t columns);

// Arithmetic::starts for such int8 weights, by which each code of the left operand counts from `zero`.
Tensor StartsOfSums(const Tensor& weights, int64_t columns, int zero);

}  // namespace runnel
