#include "kernels/loop_nest.h"

#include "base/parallel.h"

namespace runnel {

Dims RowMajorStrides(std::span<const int64_t> dims) {
  Dims strides(dims.size());
  int64_t stride = 1;
  for (size_t axis = dims.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= dims[axis];
  }
  return strides;
}

void LoopNest::Nest(int64_t size, const Offsets& strides) {
  if (size == 1) return;
  bool continues = !levels_.empty();
  for (size_t array = 0; continues && array < strides.size(); ++array) {
    continues = levels_.back().strides[array] == strides[array] * size;
  }
  if (continues) {
    levels_.back() = {levels_.back().size * size, strides};
  } else {
    levels_.push_back({size, strides});
  }
}

LoopNest::Level LoopNest::Take(int level) {
  const Level taken = levels_[level];
  levels_.erase(levels_.begin() + level);
  return taken;
}

int64_t LoopNest::turns() const {
  int64_t product = 1;
  for (const Level& loop : levels_) product *= loop.size;
  return product;
}

LoopNest::Offsets LoopNest::Seek(int64_t turn, Dims& position) const {
  Offsets offsets{};
  for (int index = depth() - 1; index >= 0 && turn != 0; --index) {
    const Level& loop = levels_[index];
    position[index] = turn % loop.size;
    turn /= loop.size;
    for (size_t array = 0; array < offsets.size(); ++array) {
      offsets[array] += position[index] * loop.strides[array];
    }
  }
  return offsets;
}

void ForEachRow(const LoopNest& nest, const LoopNest::Level& row, double ns_per_element,
                absl::FunctionRef<void(const LoopNest::Offsets&, int64_t)> body) {
  if (nest.depth() == 0) {
    return ParallelFor(row.size, ns_per_element, [&](int64_t begin, int64_t end) {
      LoopNest::Offsets offsets = row.strides;
      for (int64_t& offset : offsets) offset *= begin;
      body(offsets, end - begin);
    });
  }
  constexpr double kCallNs = 4;
  ParallelFor(nest.turns(), kCallNs + ns_per_element * row.size, [&](int64_t begin, int64_t end) {
    nest.ForEach(begin, end, [&](const LoopNest::Offsets& offsets) { body(offsets, row.size); });
  });
}

}  // namespace runnel
