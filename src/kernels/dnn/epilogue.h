#pragma once

#include <cstdint>

#include "kernels/dnn/coding.h"
#include "kernels/elementwise.h"

namespace runnel {

struct Activation {
  enum Kind { kNone, kRelu, kRelu6, kLeakyRelu, kLoop };

  Kind kind = kNone;
  float slope = 0;           // Of kLeakyRelu, below zero.
  UnaryLoop loop = nullptr;  // Of kLoop, for floats.

  friend bool operator==(const Activation&, const Activation&) = default;
};

// What a float matmul or convolution does to each sum before it is stored:
// activation(sum * scale + bias + residual).
struct Epilogue {
  // Each has one value for each column or output channel, or is null.
  const float* scale = nullptr;
  const float* bias = nullptr;
  // Laid out as the result, which it may be. May be null.
  const void* residual = nullptr;
  Activation activation;
  // Only the kernels whose result has no type take other codings than float.
  Coding residual_coding;
  Coding result_coding;

  bool IsEmpty() const {
    return scale == nullptr && bias == nullptr && residual == nullptr && activation.kind == Activation::kNone;
  }

  // For the part of the result that starts at this column, and `offset` elements into the whole.
  Epilogue From(int64_t column, int64_t offset = 0) const {
    Epilogue part = *this;
    if (scale != nullptr) part.scale += column;
    if (bias != nullptr) part.bias += column;
    if (residual != nullptr)
      part.residual = static_cast<const char*>(residual) + offset * residual_coding.bytes();
    return part;
  }
};

}  // namespace runnel
