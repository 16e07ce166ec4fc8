#pragma once

#include <span>

#include "kernels/loop_nest.h"
#include "tensor/tensor.h"

namespace runnel {

// Moving elements of any dtype. The callers check their arguments: every position must lie within its
// tensor, and both tensors have the same dtype.

// Where an array lies among a tensor's elements. A stride may be zero or negative.
struct Layout {
  int64_t offset = 0;
  Dims strides;
};
inline Layout DenseLayout(std::span<const int64_t> dims) { return {0, RowMajorStrides(dims)}; }

// Copies an array of sizes `dims`. Slices, transposes, reversals and broadcasts are all cases of this.
void CopyStrided(std::span<const int64_t> dims, const Tensor& from, const Layout& source, Tensor& to,
                 const Layout& target);
// The same, into a new dense tensor.
Tensor ReadStrided(const Shape& shape, const Tensor& from, const Layout& source);

// Copies `rows` runs of `length` elements, which start `from_stride` and `to_stride` apart.
void CopyRows(int64_t rows, int64_t length, const Tensor& from, int64_t from_offset, int64_t from_stride,
              Tensor& to, int64_t to_offset, int64_t to_stride);

// Axis i of the result is axis permutation[i] of `x`. It shares x's elements if their order stays.
Tensor Transposed(const Tensor& x, std::span<const int64_t> permutation);

// Sets every element to the first of `value`.
void FillWith(const Tensor& value, Tensor& to);

// to[block, i, :] = from[block, rows[i], :], where `from` is [blocks, from_rows, length].
void GatherRows(const Tensor& from, int64_t blocks, int64_t from_rows, int64_t length,
                std::span<const int64_t> rows, Tensor& to);

}  // namespace runnel
