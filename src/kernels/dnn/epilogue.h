#pragma once

#include <cstdint>

namespace runnel {

struct Activation {
  enum Kind { kNone, kRelu, kRelu6, kLeakyRelu };

  Kind kind = kNone;
  float slope = 0;  // Of kLeakyRelu, below zero.

  friend bool operator==(const Activation&, const Activation&) = default;
};

// What a float matmul or convolution does to each sum before it is stored:
// activation(sum * scale + bias + residual).
struct Epilogue {
  // Each has one value for each column or output channel, or is null.
  const float* scale = nullptr;
  const float* bias = nullptr;
  // Laid out as the result, which it may be. May be null.
  const float* residual = nullptr;
  Activation activation;

  bool IsEmpty() const {
    return scale == nullptr && bias == nullptr && residual == nullptr && activation.kind == Activation::kNone;
  }

  // For the part of the result that starts at this column, and `offset` elements into the whole.
  Epilogue From(int64_t column, int64_t offset = 0) const {
    const auto skip = [](const float* values, int64_t count) {
      return values != nullptr ? values + count : nullptr;
    };
    return {skip(scale, column), skip(bias, column), skip(residual, offset), activation};
  }
};

}  // namespace runnel
