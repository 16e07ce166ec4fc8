#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

namespace runnel {

// Protobuf's base-128 integers, for the layouts that use them outside any message.

void AppendVarint(std::string& bytes, uint64_t value);

// The Take functions consume the front of `bytes`, and throw INVALID_ARGUMENT if it is too short.
uint64_t TakeVarint(std::string_view& bytes);

inline std::string_view TakeBytes(std::string_view& bytes, uint64_t count) {
  Require(count <= bytes.size(), "an element claims ", count, " bytes where ", bytes.size(), " are left");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

}  // namespace runnel
