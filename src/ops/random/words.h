#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/hash.h"
#include "kernels/philox.h"
#include "kernels/plain_loops.h"

namespace runnel {

// How the words of a stream become numbers.

inline constexpr int64_t kBlockWords = 4;
// The words that go into one value.
template <class T>
constexpr int64_t kWords = sizeof(T) == 8 ? 2 : 1;

// The low bits become the significand.
template <class T>
Widened<T> UnitInterval(const uint32_t* words) {
  if constexpr (std::is_same_v<T, double>) {
    return static_cast<double>(int64_t{words[0] & 0xfffff} << 32 | words[1]) * 0x1p-52;
  } else {
    constexpr int32_t kSteps = 1 << (std::is_same_v<T, Half> ? 10 : std::is_same_v<T, BFloat16> ? 7 : 23);
    return static_cast<float>(static_cast<int32_t>(words[0] % kSteps)) / kSteps;
  }
}

// The Box-Muller transform.
template <class T>
std::array<T, 2> NormalPair(const uint32_t* words) {
  const T radius = std::sqrt(-2 * std::log(std::max(UnitInterval<T>(words), T(1e-7))));
  const auto angle = static_cast<T>(2 * std::numbers::pi * UnitInterval<T>(words + kWords<T>));
  return {radius * std::sin(angle), radius * std::cos(angle)};
}

class WordReader {
 public:
  explicit WordReader(const Philox& stream) : stream_(stream) {}

  // Goes on from where another reader stood.
  WordReader(const Philox& stream, int64_t used) : stream_(stream), used_(used) {
    stream_.After(used / kBlockWords).Generate(1, block_);
  }

  const Philox& stream() const { return stream_; }
  int64_t used() const { return used_; }

  // `count` is the same in every call, and divides a block.
  const uint32_t* Take(int64_t count) {
    if (used_ % kBlockWords == 0) stream_.After(used_ / kBlockWords).Generate(1, block_);
    return block_ + std::exchange(used_, used_ + count) % kBlockWords;
  }

 private:
  Philox stream_;
  uint32_t block_[kBlockWords] = {};
  int64_t used_ = 0;
};

// The stream of an op's `seed` and `seed2`. Two zeros ask for a fresh one.
inline Philox StreamOfSeeds(uint64_t seed, uint64_t seed2) {
  return seed != 0 || seed2 != 0 ? Philox{seed, 0, seed2} : Philox{RandomId(), 0, RandomId()};
}

}  // namespace runnel
