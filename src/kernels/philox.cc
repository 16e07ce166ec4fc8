#include "kernels/philox.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/philox.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

// Blocks are independent, so the compiler runs one in each lane.
void GenerateBlocks(uint64_t key, uint64_t low, uint64_t high, int64_t blocks, uint32_t* words) {
#pragma omp simd
  for (int64_t block = 0; block < blocks; ++block) {
    const uint64_t own_low = low + block;
    const uint64_t own_high = high + (own_low < low ? 1 : 0);
    auto a = static_cast<uint32_t>(own_low);
    auto b = static_cast<uint32_t>(own_low >> 32);
    auto c = static_cast<uint32_t>(own_high);
    auto d = static_cast<uint32_t>(own_high >> 32);
#pragma GCC unroll 10
    for (uint32_t round = 0; round < 10; ++round) {
      const uint64_t first = uint64_t{0xD2511F53} * a;
      const uint64_t second = uint64_t{0xCD9E8D57} * c;
      a = static_cast<uint32_t>(second >> 32) ^ b ^ (static_cast<uint32_t>(key) + round * 0x9E3779B9);
      b = static_cast<uint32_t>(second);
      c = static_cast<uint32_t>(first >> 32) ^ d ^ (static_cast<uint32_t>(key >> 32) + round * 0xBB67AE85);
      d = static_cast<uint32_t>(first);
    }
    words[4 * block] = a;
    words[4 * block + 1] = b;
    words[4 * block + 2] = c;
    words[4 * block + 3] = d;
  }
}

}  // namespace
}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(GenerateBlocks);

void Philox::Generate(int64_t blocks, uint32_t* words) const {
  HWY_DYNAMIC_DISPATCH(GenerateBlocks)(key, low, high, blocks, words);
}

}  // namespace runnel
#endif
