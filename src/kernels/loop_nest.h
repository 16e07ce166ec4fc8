#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include <array>
#include <cstdint>
#include <span>

namespace runnel {

using Dims = absl::InlinedVector<int64_t, 8>;

// How many elements apart the neighbours along each axis of a row-major array lie.
Dims RowMajorStrides(std::span<const int64_t> dims);

// Nested loops that step through up to four arrays at once, with as few levels as their strides allow.
class LoopNest {
 public:
  using Offsets = std::array<int64_t, 4>;
  struct Level {
    int64_t size = 1;
    Offsets strides{};
  };

  // Adds a loop inside the others. `size` is positive.
  void Nest(int64_t size, const Offsets& strides);
  // Takes a loop out, for the caller to run. An empty nest gives a loop of one turn.
  Level TakeInnermost() { return levels_.empty() ? Level{} : Take(depth() - 1); }
  Level Take(int level);

  int depth() const { return static_cast<int>(levels_.size()); }
  const Level& level(int index) const { return levels_[index]; }
  int64_t turns() const;

  // Calls body(offsets) for the turns [begin, end).
  template <class Body>
  void ForEach(int64_t begin, int64_t end, const Body& body) const {
    Dims position(levels_.size());
    Offsets offsets = Seek(begin, position);
    for (int64_t turn = begin; turn < end; ++turn) {
      body(offsets);
      for (int index = depth() - 1; index >= 0; --index) {
        const Level& loop = levels_[index];
        const bool wraps = ++position[index] == loop.size;
        const int64_t step = wraps ? 1 - loop.size : 1;
        for (size_t array = 0; array < offsets.size(); ++array) offsets[array] += step * loop.strides[array];
        if (!wraps) break;
        position[index] = 0;
      }
    }
  }

 private:
  Offsets Seek(int64_t turn, Dims& position) const;

  absl::InlinedVector<Level, 6> levels_;
};

// Calls body(offsets, count) for each turn of `nest`, with `row` as the loop inside it. Large work is
// shared among threads, which take parts of the row if there is only one.
void ForEachRow(const LoopNest& nest, const LoopNest::Level& row, double ns_per_element,
                absl::FunctionRef<void(const LoopNest::Offsets&, int64_t)> body);

}  // namespace runnel
