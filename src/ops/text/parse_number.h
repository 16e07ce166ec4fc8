#pragma once

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <charconv>

#include "base/error.h"
#include "formats/byte_order_mark.h"
#include "tensor/dtype.h"

namespace runnel {

// The number in `text`, which may have spaces around it. Anything else is INVALID_ARGUMENT.
template <class T>
T ParseNumber(std::string_view text) {
  T value{};
  // The plain form, which nearly all have, is read faster.
  if (const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
      error == std::errc() && end == text.end())
    return value;
  const absl::string_view digits = absl::StripAsciiWhitespace(ToAbsl(text));
  bool valid = false;
  if constexpr (std::is_same_v<T, float>) {
    valid = absl::SimpleAtof(digits, &value);
  } else if constexpr (std::is_same_v<T, double>) {
    valid = absl::SimpleAtod(digits, &value);
  } else {
    // Unlike Abseil, TensorFlow takes no plus sign before an integer.
    const std::from_chars_result result = std::from_chars(digits.begin(), digits.end(), value);
    valid = result.ec == std::errc() && result.ptr == digits.end();
  }
  if (valid) return value;
  const std::string_view mark = ExplainByteOrderMark(text);
  throw InvalidArgument("'", text.substr(0, 80), "' is not a valid ", kDTypeOf<T>, mark.empty() ? "" : ": ",
                        mark);
}

}  // namespace runnel
