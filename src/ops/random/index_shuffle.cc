#include "ops/random/index_shuffle.h"

#include <algorithm>
#include <cmath>

#include "kernels/cast.h"
#include "ops/arguments.h"
#include "runtime/registry.h"

namespace runnel {

uint64_t Permuted(uint64_t index, uint64_t max_index, const int64_t* key, std::vector<uint64_t>& round_keys) {
  const int bits = static_cast<int>(std::ceil(std::log2(std::max<uint64_t>(max_index, 1))));
  const int width = std::max((bits + 1) / 2, 8);
  const uint64_t mask = (uint64_t{1} << width) - 1;
  const auto rotated = [&](uint64_t word, int left) {
    return (word << left | word >> (width - left)) & mask;
  };
  uint64_t sequence = 0x192c0ef5 & mask;
  for (int64_t round = 0; round < std::ssize(round_keys); ++round) {
    if (round < kKeyWords) {
      round_keys[round] = key[round] & mask;
      continue;
    }
    const uint64_t last = round_keys[round - 1];
    round_keys[round] = (mask - 3) ^ (sequence & 1) ^ round_keys[round - kKeyWords] ^
                        rotated(last, width - 3) ^ rotated(last, width - 4);
    sequence >>= 1;
  }
  uint64_t left = index >> width & mask;
  uint64_t right = index & mask;
  do {
    for (const uint64_t round_key : round_keys) {
      left ^= (rotated(right, 1) & rotated(right, 8)) ^ rotated(right, 2) ^ round_key;
      std::swap(left, right);
    }
  } while ((left << width | right) > max_index);
  return left << width | right;
}

namespace {

class IndexShuffle : public Kernel {
 public:
  explicit IndexShuffle(const KernelSetup& setup) : rounds_(setup.attrs.Int("rounds")) {
    Require(rounds_ >= 4 && rounds_ <= 1000 && rounds_ % 2 == 0,
            "rounds must be an even integer between 4 and 1000, but got ", rounds_);
  }

  void Run(KernelContext& c) const override {
    const Dims indices = ReadIndices(c.input(0));
    const Dims keys = ReadIndices(c.input(1));
    const Dims limits = ReadIndices(c.input(2));
    const auto count =
        static_cast<int64_t>(std::max({indices.size(), limits.size(), keys.size() / kKeyWords}));
    const bool has_indices = c.input(0).rank() > 0;
    const bool has_keys = c.input(1).shape() != Shape{kKeyWords};
    const bool has_limits = c.input(2).rank() > 0;
    Require((!has_indices || c.input(0).shape() == Shape{count}) &&
                (!has_limits || c.input(2).shape() == Shape{count}),
            "index and max_index must be scalars or vectors of one size, but are ", c.input(0), " and ",
            c.input(2));
    Require(!has_keys || c.input(1).shape() == Shape{count, kKeyWords},
            "Seed must be a vector of size [3] or a matrix of size [", count, ", 3] but got ",
            c.input(1).shape());
    Tensor result(DType::kUInt64, has_indices || has_keys || has_limits ? Shape{count} : Shape());
    std::vector<uint64_t> round_keys(rounds_);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = indices[has_indices ? i : 0];
      const int64_t limit = limits[has_limits ? i : 0];
      Require(c.output_dtype(0) == DType::kUInt64 || std::min(index, limit) >= 0,
              "index and max_index must be >= 0, but are ", index, " and ", limit);
      Require(static_cast<uint64_t>(index) <= static_cast<uint64_t>(limit),
              "max_index must be >= index, but ", limit, " < ", index);
      result.mutable_data<uint64_t>()[i] =
          Permuted(index, limit, &keys[has_keys ? i * kKeyWords : 0], round_keys);
    }
    c.SetOutput(0, CastTo(c.output_dtype(0), result));
  }

 private:
  int64_t rounds_;
};

}  // namespace

void AddIndexShuffleOp(OpRegistry& ops) {
  ops.Add<IndexShuffle>(
      "RandomIndexShuffle(index: dtype, seed: Tseed, max_index: dtype) -> (output: dtype) "
      "where rounds: int = 4, dtype: type, Tseed: type => {...}");
}

}  // namespace runnel
