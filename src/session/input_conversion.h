#pragma once

#include <string_view>

#include "tensor/tensor.h"

namespace runnel {

// In the order in which each can stand for those before it.
enum class NumberKind : uint8_t { kNone, kBool, kInteger, kFloat, kComplex };
NumberKind KindOf(DType dtype);

// A user's value as the dtype that an input has. Numbers are converted within their kind or to a later one,
// as NumPy's "same_kind" allows. Anything else, and an integer that does not fit, is INVALID_ARGUMENT.
Tensor ConvertInput(std::string_view name, const Tensor& value, DType dtype);

}  // namespace runnel
