#pragma once

// The dtypes narrower than 16 bits. Each element takes a byte, of which a 4-bit integer uses the low half.

#include <cstdint>

#include "tensor/tensor.h"

namespace runnel {

constexpr bool IsFloat8(DType dtype) { return IsNarrow(dtype) && dtype < DType::kInt4; }

// Exact.
float NarrowToFloat(DType dtype, uint8_t bits);
// Rounds to nearest even. What is too large becomes infinite, or NaN in a dtype that has no infinity.
uint8_t ToFloat8(DType dtype, double value);

// An 8-bit float as float, and a 4-bit integer as int8.
Tensor FromNarrow(const Tensor& x);
// From double to an 8-bit float, or from int8 to a 4-bit integer, which wraps around.
Tensor ToNarrow(DType dtype, const Tensor& x);

}  // namespace runnel
