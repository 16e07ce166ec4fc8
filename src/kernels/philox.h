#pragma once

#include <cstdint>

namespace runnel {

// A position in the Philox4x32-10 stream of Salmon and others (2011), which TensorFlow draws from.
// Each value of the 128-bit counter gives one block of four words.
struct Philox {
  Philox After(uint64_t blocks) const { return {key, low + blocks, high + (low + blocks < low ? 1 : 0)}; }
  void Generate(int64_t blocks, uint32_t* words) const;

  uint64_t key = 0;
  uint64_t low = 0;
  uint64_t high = 0;
};

}  // namespace runnel
