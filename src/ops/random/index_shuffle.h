#pragma once

#include <cstdint>
#include <vector>

namespace runnel {

inline constexpr int64_t kKeyWords = 3;

// A keyed permutation of [0, max_index]: the Simon cipher, applied until its result is in range. `round_keys`
// is scratch space, whose size is the number of rounds.
uint64_t Permuted(uint64_t index, uint64_t max_index, const int64_t* key, std::vector<uint64_t>& round_keys);

}  // namespace runnel
