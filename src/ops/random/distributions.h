#pragma once

#include "kernels/philox.h"
#include "tensor/tensor.h"

namespace runnel {

// Each uses the stream's words as TensorFlow does on a CPU, so that a seed gives the same numbers.

// In [0, 1).
void FillUniform(const Philox& stream, Tensor& out);
// In [low, high), which are scalars of the output's dtype.
void FillUniformIntegers(const Philox& stream, const Tensor& low, const Tensor& high, Tensor& out);
void FillBits(const Philox& stream, Tensor& out);
void FillNormal(const Philox& stream, Tensor& out);
// Within two standard deviations.
void FillTruncatedNormal(const Philox& stream, Tensor& out);

// `x` with its first axis permuted. It draws one word for each row but the last.
Tensor Shuffled(const Philox& stream, const Tensor& x);
// Fills each row of `out` with classes, drawn by the same row of `logits`.
void FillCategories(const Philox& stream, const Tensor& logits, Tensor& out);

}  // namespace runnel
