#include <bit>
#include <cstdlib>
#include <cstring>

#include "frontends/c/values/boundary.h"

// Programs built with TensorFlow's headers read and write these strings with inline code, so the layout and
// the use of malloc are fixed. The lowest two bits hold the type, and the size lies above them:
//
//   small   a byte for both, then the bytes and a zero
//   large   a word for both, the capacity, and a pointer
//   offset  32 bits for both, and 32 for the distance from the string to its bytes
//   view    a word for both, and a pointer

using namespace runnel;
using namespace runnel::c_api;

namespace {

static_assert(std::endian::native == std::endian::little);
constexpr size_t kSmallCapacity = sizeof(TF_TString) - 2;
constexpr int kTypeBits = 2;

}  // namespace

void TF_StringInit(TF_TString* string) {
  if (string != nullptr) *string = {};
}

void TF_StringDealloc(TF_TString* string) {
  if (TF_StringGetType(string) == TF_TSTR_LARGE) std::free(std::bit_cast<void*>(string->words[2]));
  TF_StringInit(string);
}

void TF_StringCopy(TF_TString* string, const char* bytes, size_t size) {
  Logged([&] {
    Need(string, "the string");
    const std::string_view given = Bytes(bytes, size);
    TF_TString copy{};
    if (size <= kSmallCapacity) {
      copy.words[0] = size << kTypeBits;
      given.copy(reinterpret_cast<char*>(&copy) + 1, size);
    } else {
      const size_t capacity = size | 15;
      auto* own = size < SIZE_MAX >> kTypeBits ? static_cast<char*>(std::malloc(capacity + 1)) : nullptr;
      if (own == nullptr) throw std::bad_alloc();
      own[given.copy(own, size)] = '\0';
      copy = {{size << kTypeBits | TF_TSTR_LARGE, capacity, reinterpret_cast<uintptr_t>(own)}};
    }
    TF_StringDealloc(string);
    *string = copy;
  });
}

void TF_StringAssignView(TF_TString* string, const char* bytes, size_t size) {
  if (string == nullptr) return;
  TF_StringDealloc(string);
  *string = {{size << kTypeBits | TF_TSTR_VIEW, reinterpret_cast<uintptr_t>(bytes)}};
}

TF_TString_Type TF_StringGetType(const TF_TString* string) {
  return string != nullptr ? static_cast<TF_TString_Type>(string->words[0] & TF_TSTR_TYPE_MASK)
                           : TF_TSTR_SMALL;
}

const char* TF_StringGetDataPointer(const TF_TString* string) {
  if (string == nullptr) return nullptr;
  switch (TF_StringGetType(string)) {
    case TF_TSTR_SMALL:
      return reinterpret_cast<const char*>(string) + 1;
    case TF_TSTR_LARGE:
      return std::bit_cast<const char*>(string->words[2]);
    case TF_TSTR_OFFSET:
      return reinterpret_cast<const char*>(string) + (string->words[0] >> 32);
    default:
      return std::bit_cast<const char*>(string->words[1]);
  }
}

size_t TF_StringGetSize(const TF_TString* string) {
  if (string == nullptr) return 0;
  switch (TF_StringGetType(string)) {
    case TF_TSTR_SMALL:
      return static_cast<uint8_t>(string->words[0]) >> kTypeBits;
    case TF_TSTR_OFFSET:
      return static_cast<uint32_t>(string->words[0]) >> kTypeBits;
    default:
      return string->words[0] >> kTypeBits;
  }
}

size_t TF_StringGetCapacity(const TF_TString* string) {
  switch (TF_StringGetType(string)) {
    case TF_TSTR_SMALL:
      return kSmallCapacity;
    case TF_TSTR_LARGE:
      return string->words[1];
    default:
      return 0;
  }
}
