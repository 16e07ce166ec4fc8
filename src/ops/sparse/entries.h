#pragma once

#include "ops/sparse/coordinates.h"

namespace runnel {

// Ops on sparse and ragged tensors work out lists of positions, and then move the values with these.

// A sparse tensor from three tensors that agree in their sizes. The indices need not be in bounds, and the
// dense size need not fit in 64 bits.
struct SparseEntries {
  SparseEntries(const Tensor& given_indices, const Tensor& given_values, const Tensor& dense_shape);
  // From the inputs first, first + stride and first + 2 * stride.
  SparseEntries(const KernelContext& c, int first, int stride = 1);

  void CheckBounds() const;
  // The dense size fits in 64 bits.
  void CheckDenseSize() const { static_cast<void>(Shape(shape)); }
  // In bounds, in row-major order and without repeats.
  void CheckCanonical() const;

  Coordinates indices;
  Tensor values;
  Dims shape;
};

// Negative, zero or positive, in row-major order.
int ComparePositions(std::span<const int64_t> a, std::span<const int64_t> b);
// The numbers of the rows, sorted stably by their first `axes` coordinates.
Dims SortedOrder(const Coordinates& indices, int64_t axes);
// Where each run of `order` with the same first `axes` coordinates starts, and then where the last ends.
Dims RunStarts(const Coordinates& indices, const Dims& order, int64_t axes);

// The given rows of the first axis, and the rows [first, last) of it.
Tensor TakeRows(const Tensor& x, std::span<const int64_t> rows);
Tensor SliceRows(const Tensor& x, int64_t first, int64_t last);
// The elements of all the parts, as a vector.
Tensor JoinElements(DType dtype, const std::vector<Tensor>& parts);

// Sets three outputs, `stride` apart. `indices` is flat.
void SetSparseOutput(KernelContext& c, std::span<const int64_t> indices, Tensor values,
                     std::span<const int64_t> shape, int first = 0, int stride = 1);

// Row splits that rise from 0 to `items`.
Dims ReadSplits(const Tensor& splits, int64_t items);

}  // namespace runnel
