#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace runnel::cuda {

using Dims = std::vector<int64_t>;

int64_t ProductOf(const Dims& sizes);

// Some elements of a buffer, as an array with no empty axis. Transposing, slicing and broadcasting only make
// another view. The offset and the strides count elements.
struct View {
  static View Dense(int buffer, const Dims& sizes, int64_t offset = 0);

  int rank() const { return static_cast<int>(sizes.size()); }
  int64_t elements() const { return ProductOf(sizes); }
  bool IsDense() const;
  // The same elements in the same order, whatever the shapes.
  bool Matches(const View& other) const;

  View Permuted(const Dims& order) const;
  // As NumPy broadcasts. The shapes must allow it.
  View Broadcast(const Dims& to) const;
  View Sliced(int axis, int64_t first, int64_t count, int64_t step = 1) const;
  // Nothing if no strides can describe it.
  std::optional<View> Reshaped(const Dims& to) const;
  // With as few axes as its strides allow.
  View Coalesced() const;
  // Its axes from the longest stride to the shortest.
  Dims MemoryOrder() const;

  friend bool operator==(const View&, const View&) = default;

  int buffer = -1;
  int64_t offset = 0;
  Dims sizes;
  Dims strides;
};

// The order that undoes `order`.
Dims Inverse(const Dims& order);

}  // namespace runnel::cuda
