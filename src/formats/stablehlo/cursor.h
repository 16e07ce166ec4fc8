#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "base/error.h"

namespace runnel::stablehlo {

template <class... Pieces>
void RequireSound(bool condition, const Pieces&... problem) {
  if (!condition) throw DataLoss("the StableHLO module is damaged: ", problem..., "; export the model again");
}

// Reads the primitives of MLIR's bytecode from the front of some bytes. Running out of them is DATA_LOSS.
class Cursor {
 public:
  struct Flagged {
    uint64_t value;
    bool flag;
  };

  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }
  bool empty() const { return rest_.empty(); }

  std::string_view Bytes(uint64_t count) {
    RequireSound(count <= rest_.size(), "it is truncated");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  uint8_t Byte() { return Bytes(1)[0]; }

  // The first byte's trailing zeros count the bytes that follow.
  uint64_t Varint() {
    const uint8_t first = Byte();
    const int extra = std::countr_zero(first);
    uint64_t tail = 0;
    std::memcpy(&tail, Bytes(extra).data(), extra);
    return extra == 8 ? tail : (tail << 8 | first) >> (extra + 1);
  }
  int64_t SignedVarint() {
    const uint64_t zigzag = Varint();
    return static_cast<int64_t>(zigzag >> 1 ^ -(zigzag & 1));
  }
  Flagged VarintWithFlag() {
    const uint64_t both = Varint();
    return {both >> 1, (both & 1) != 0};
  }
  // The length of a list whose items follow. Each takes a byte at least, which bounds what is allocated.
  size_t Count() {
    const uint64_t count = Varint();
    RequireSound(count <= rest_.size(), "it is truncated");
    return count;
  }

 private:
  std::string_view rest_;
};

}  // namespace runnel::stablehlo
