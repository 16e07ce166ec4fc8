#pragma once

// Appends JSON to a string. A float has the fewest digits that read back as it, and always a point or an
// exponent. NaN, Infinity and -Infinity are bare words, as TensorFlow Serving and Python write them.

#include <string>
#include <string_view>

#include "tensor/tensor.h"

namespace runnel {

// For names and messages: a byte that is not UTF-8 becomes U+FFFD.
std::string JsonText(std::string_view text);

// Which strings become {"b64": TEXT}.
enum class Base64 : uint8_t { kUnlessUtf8, kAll };

// As nested lists, which JsonTensorReader reads back. Throws UNIMPLEMENTED for a dtype that JSON cannot hold,
// and RESOURCE_EXHAUSTED if the text would not fit in memory.
void AppendJsonTensor(std::string& json, const Tensor& tensor, Base64 base64 = Base64::kUnlessUtf8);
// The same for tensor[row].
void AppendJsonRow(std::string& json, const Tensor& tensor, int64_t row, Base64 base64 = Base64::kUnlessUtf8);

}  // namespace runnel
