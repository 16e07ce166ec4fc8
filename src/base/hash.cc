#include "base/hash.h"

#include <cstdlib>
#include <cstring>

namespace runnel {

// MurmurHash64A.
uint64_t WireHash(std::string_view bytes) {
  constexpr uint64_t kSeed = 0xDECAFCAFFE;
  constexpr uint64_t kMultiplier = 0xc6a4a7935bd1e995ULL;
  const auto scramble = [](uint64_t value) {
    value *= kMultiplier;
    return value ^ value >> 47;
  };
  uint64_t hash = kSeed ^ bytes.size() * kMultiplier;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), 8);
    hash = (hash ^ scramble(word) * kMultiplier) * kMultiplier;
  }
  if (!bytes.empty()) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), bytes.size());
    hash = (hash ^ word) * kMultiplier;
  }
  return scramble(hash ^ hash >> 47);
}

uint64_t RandomId() {
  // A generator in this process would repeat its numbers in a forked child.
  uint64_t id = 0;
  arc4random_buf(&id, sizeof(id));
  return id;
}

}  // namespace runnel
