#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "ops/text/icu_library.h"

namespace runnel {

inline constexpr int32_t kMalformed = -1;

// Reads text in any encoding that ICU has.
class TextDecoder {
 public:
  // Throws INVALID_ARGUMENT for an unknown name.
  explicit TextDecoder(const std::string& encoding);
  TextDecoder(const TextDecoder&) = delete;
  TextDecoder& operator=(const TextDecoder&) = delete;

  // Visits each code point, or kMalformed for each broken sequence, with the offset of its first byte.
  void Decode(std::string_view text, absl::FunctionRef<void(int32_t point, int64_t offset)> visit);

 private:
  const IcuLibrary& icu_ = IcuLibrary::Get();
  std::unique_ptr<UConverter, void (*)(UConverter*)> converter_;
  // ICU's callback sets it.
  bool met_error_ = false;
};

// In the order of the attribute's values.
enum class OutputEncoding : uint8_t { kUtf8, kUtf16Be, kUtf32Be };
// Throws RESOURCE_EXHAUSTED if `text` would outgrow the memory limit.
void AppendCharacter(std::string& text, int32_t point, OutputEncoding encoding);

enum class LetterCase : uint8_t { kLower, kUpper };
// By Unicode's full mapping, with no language's own rules. As in TensorFlow, it stops at a NUL and turns each
// broken sequence into one U+FFFD.
std::string ChangeUtf8Case(const std::string& text, LetterCase wanted);

inline bool IsScalarValue(int64_t point) {
  return point >= 0 && point <= 0x10ffff && (point < 0xd800 || point > 0xdfff);
}

}  // namespace runnel
