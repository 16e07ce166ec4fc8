#pragma once

#include "tensor/tensor.h"

namespace runnel {

enum class SoftmaxKind { kPlain, kLog };

// Along the last axis, for float and double. `out` may share the buffer of `logits`.
void Softmax(SoftmaxKind kind, const Tensor& logits, Tensor& out);

// The same on the calling thread.
void SoftmaxRows(SoftmaxKind kind, const float* x, int64_t rows, int64_t classes, float* y);

}  // namespace runnel
