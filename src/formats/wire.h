#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "formats/varint.h"

namespace runnel {

// Protobuf's encoding, field by field, for messages that are read too often to be built as objects.

enum class WireType : uint8_t {
  kVarint = 0,
  kFixed64 = 1,
  kSized = 2,
  kGroup = 3,
  kGroupEnd = 4,
  kFixed32 = 5
};

struct WireField {
  uint32_t number = 0;
  WireType type = WireType::kVarint;
  // Of a number: its bits.
  uint64_t value = 0;
  // Of a sized field or a group.
  std::string_view bytes;
};

// These consume the front of `bytes`, and throw INVALID_ARGUMENT if it is malformed.

inline uint64_t TakeWireNumber(std::string_view& bytes, WireType type) {
  if (type == WireType::kVarint) {
    if (bytes.empty() || static_cast<int8_t>(bytes[0]) < 0) return TakeVarint(bytes);
    return TakeBytes(bytes, 1)[0];
  }
  uint64_t value = 0;
  const size_t size = type == WireType::kFixed64 ? 8 : 4;
  std::memcpy(&value, TakeBytes(bytes, size).data(), size);
  return value;
}

// What lies between the tags of a group, whose first tag has been taken.
std::string_view TakeWireGroup(std::string_view& bytes);

inline WireField TakeAnyWireField(std::string_view& bytes) {
  const uint64_t tag = TakeWireNumber(bytes, WireType::kVarint);
  WireField field{static_cast<uint32_t>(tag >> 3), static_cast<WireType>(tag & 7)};
  Require(field.number != 0 && field.type <= WireType::kFixed32 && field.type != WireType::kGroupEnd, tag,
          " is no tag of a field");
  if (field.type == WireType::kSized) {
    field.bytes = TakeBytes(bytes, TakeWireNumber(bytes, WireType::kVarint));
  } else if (field.type == WireType::kGroup) {
    field.bytes = TakeWireGroup(bytes);
  } else {
    field.value = TakeWireNumber(bytes, field.type);
  }
  return field;
}

// Most fields are sized, with one byte for the tag and one for the size.
[[gnu::always_inline]] inline WireField TakeWireField(std::string_view& bytes) {
  if (bytes.size() < 2) return TakeAnyWireField(bytes);
  const auto tag = static_cast<uint8_t>(bytes[0]);
  const auto size = static_cast<uint8_t>(bytes[1]);
  if ((tag & 0x87) != static_cast<int>(WireType::kSized) || tag < 8 || size >= 0x80 ||
      size > bytes.size() - 2)
    return TakeAnyWireField(bytes);
  const WireField field{static_cast<uint32_t>(tag >> 3), WireType::kSized, 0, {bytes.data() + 2, size}};
  bytes.remove_prefix(size + 2);
  return field;
}

void AppendWireNumber(std::string& bytes, WireType type, uint64_t value);
void AppendWireField(std::string& bytes, const WireField& field);

}  // namespace runnel
