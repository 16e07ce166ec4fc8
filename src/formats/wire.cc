#include "formats/wire.h"

namespace runnel {

std::string_view TakeWireGroup(std::string_view& bytes) {
  const std::string_view whole = bytes;
  // Counted, so that deep nesting takes no stack.
  for (int64_t depth = 1;;) {
    std::string_view after_tag = bytes;
    const auto type = static_cast<WireType>(TakeVarint(after_tag) & 7);
    if (type != WireType::kGroup && type != WireType::kGroupEnd) {
      TakeWireField(bytes);
      continue;
    }
    const size_t size = whole.size() - bytes.size();
    bytes = after_tag;
    if ((depth += type == WireType::kGroup ? 1 : -1) == 0) return whole.substr(0, size);
  }
}

void AppendWireNumber(std::string& bytes, WireType type, uint64_t value) {
  if (type == WireType::kVarint) return AppendVarint(bytes, value);
  bytes.append(reinterpret_cast<const char*>(&value), type == WireType::kFixed64 ? 8 : 4);
}

void AppendWireField(std::string& bytes, const WireField& field) {
  const auto add_tag = [&](WireType type) {
    AppendVarint(bytes, uint64_t{field.number} << 3 | static_cast<int>(type));
  };
  add_tag(field.type);
  if (field.type != WireType::kSized && field.type != WireType::kGroup)
    return AppendWireNumber(bytes, field.type, field.value);
  if (field.type == WireType::kSized) AppendVarint(bytes, field.bytes.size());
  bytes += field.bytes;
  if (field.type == WireType::kGroup) add_tag(WireType::kGroupEnd);
}

}  // namespace runnel
