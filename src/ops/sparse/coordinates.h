#pragma once

#include <span>

#include "ops/arguments.h"

namespace runnel {

inline int ReducedAxis(int64_t axis, int rank) {
  Require(axis >= -rank && axis < rank, "Invalid reduction dimension ", axis, " for input with ", rank,
          " dimensions");
  return NormalizeAxis(axis, rank);
}

// The positions of a sparse tensor's values: `count` rows of `rank` coordinates.
struct Coordinates {
  explicit Coordinates(const Tensor& indices)
      : count(WithRank(indices, 2, "indices").dim(0)), rank(indices.dim(1)), all(ReadIndices(indices)) {}

  std::span<const int64_t> operator[](int64_t i) const {
    return {all.data() + i * rank, static_cast<size_t>(rank)};
  }

  void CheckValues(const Tensor& values) const {
    Require(values.shape() == Shape{count}, "Number of elements in indices (", count, ") and values ",
            values.shape(), " do not match; values must be a vector with one for each index");
  }
  void CheckRank(int64_t dense_rank) const {
    Require(rank == dense_rank, "Index rank (", rank, ") and shape rank (", dense_rank, ") do not match");
  }

  // Where each value lies among the elements of the dense tensor.
  Dims OffsetsIn(const Shape& shape) const {
    CheckRank(shape.rank());
    Dims offsets(count);
    for (int64_t i = 0; i < count; ++i) {
      const std::span<const int64_t> position = (*this)[i];
      for (int axis = 0; axis < rank; ++axis) {
        Require(position[axis] >= 0 && position[axis] < shape[axis], "indices[", i, "] = ", position,
                " is out of bounds: need 0 <= index < ", shape);
        offsets[i] = offsets[i] * shape[axis] + position[axis];
      }
    }
    return offsets;
  }

  int64_t count;
  int64_t rank;
  Dims all;
};

}  // namespace runnel
