#include "ops/text/encodings.h"

#include <unicode/utf16.h>
#include <unicode/utf8.h>

#include "base/allocator.h"
#include "base/error.h"
#include "base/memory_limit.h"

namespace runnel {
namespace {

// ICU's lengths are int32_t, and a change of case can make a string three times as long.
void CheckIcuLength(size_t bytes) {
  if (bytes <= size_t{1} << 29) return;
  throw ResourceExhausted("a string of ", bytes,
                          " bytes is over the limit of 512 MiB for converting text; split it");
}

// Without a substitute ICU would give up on the rest of the text.
void NoteErrorAndSubstitute(const void* met_error, UConverterToUnicodeArgs* arguments, const char* bytes,
                            int32_t length, UConverterCallbackReason reason, UErrorCode* status) {
  if (reason > UCNV_IRREGULAR) return;
  *static_cast<bool*>(const_cast<void*>(met_error)) = true;
  IcuLibrary::Get().UCNV_TO_U_CALLBACK_SUBSTITUTE(nullptr, arguments, bytes, length, reason, status);
}

}  // namespace

TextDecoder::TextDecoder(const std::string& encoding) : converter_(nullptr, icu_.ucnv_close) {
  UErrorCode status = U_ZERO_ERROR;
  // ICU would take a name with a slash for the path of a table to load.
  if (!encoding.empty() && encoding.find('/') == std::string::npos)
    converter_.reset(icu_.ucnv_open(encoding.c_str(), &status));
  Require(converter_ != nullptr, "Could not create converter for input encoding: ", encoding,
          "; use one of ICU's names, such as UTF-8, Shift_JIS or windows-1252");
  icu_.ucnv_setToUCallBack(converter_.get(), NoteErrorAndSubstitute, &met_error_, nullptr, nullptr, &status);
  icu_.Check(status, "set up a converter");
}

void TextDecoder::Decode(std::string_view text,
                         absl::FunctionRef<void(int32_t point, int64_t offset)> visit) {
  if (text.empty()) return;
  CheckIcuLength(text.size());
  icu_.ucnv_resetToUnicode(converter_.get());
  const char* next = text.data();
  const char* const end = next + text.size();
  for (;;) {
    const char* const start = next;
    UErrorCode status = U_ZERO_ERROR;
    met_error_ = false;
    const UChar32 point = icu_.ucnv_getNextUChar(converter_.get(), &next, end, &status);
    // The last bytes may stand for two code points, so only ICU can say that there is no more.
    if (start == end && U_FAILURE(status)) return;
    // For last bytes that stand for none, such as a shift, ICU fails and returns U+FFFF. TensorFlow keeps it.
    visit(met_error_ ? kMalformed : point, start - text.data());
    if (U_FAILURE(status)) return;
  }
}

void AppendCharacter(std::string& text, int32_t point, OutputEncoding encoding) {
  char bytes[4];
  size_t length = 0;
  const auto add_unit = [&](int32_t unit) {
    bytes[length++] = static_cast<char>(unit >> 8);
    bytes[length++] = static_cast<char>(unit);
  };
  if (encoding == OutputEncoding::kUtf8) {
    U8_APPEND_UNSAFE(bytes, length, point);
  } else if (encoding == OutputEncoding::kUtf16Be && point > 0xffff) {
    add_unit(U16_LEAD(point));
    add_unit(U16_TRAIL(point));
  } else {
    if (encoding == OutputEncoding::kUtf32Be) add_unit(point >> 16);
    add_unit(point);
  }
  AppendWithinLimit(text, {bytes, length});
}

std::string ChangeUtf8Case(const std::string& text, LetterCase wanted) {
  CheckIcuLength(text.size());
  const IcuLibrary& icu = IcuLibrary::Get();
  UErrorCode status = U_ZERO_ERROR;
  const auto room = static_cast<int32_t>(text.size());
  const Scratch<UChar> units(room);
  int32_t length = 0;
  icu.u_strFromUTF8WithSub(units.data(), room, &length, text.c_str(), -1, 0xfffd, nullptr, &status);
  // No character becomes more than three units for every two bytes.
  const int32_t changed_room = room + room / 2;
  const Scratch<UChar> changed(changed_room);
  const auto change = wanted == LetterCase::kLower ? icu.u_strToLower : icu.u_strToUpper;
  length = change(changed.data(), changed_room, units.data(), length, "", &status);
  icu.Check(status, "change the case of a string");
  // The first call only measures.
  int32_t bytes = 0;
  UErrorCode has_no_room = U_ZERO_ERROR;
  icu.u_strToUTF8(nullptr, 0, &bytes, changed.data(), length, &has_no_room);
  CheckRoomFor(bytes);
  std::string result(bytes, '\0');
  icu.u_strToUTF8(result.data(), bytes, nullptr, changed.data(), length, &status);
  icu.Check(status, "write UTF-8");
  return result;
}

}  // namespace runnel
