#include "ops/sparse/entries.h"

#include <algorithm>
#include <numeric>

#include "kernels/copy.h"

namespace runnel {

SparseEntries::SparseEntries(const Tensor& given_indices, const Tensor& given_values,
                             const Tensor& dense_shape)
    : indices(given_indices), values(given_values), shape(ReadIndexVector(dense_shape, "the dense shape")) {
  indices.CheckValues(values);
  indices.CheckRank(std::ssize(shape));
  for (const int64_t size : shape) Require(size >= 0, "the dense shape ", shape, " has a negative size");
}

SparseEntries::SparseEntries(const KernelContext& c, int first, int stride)
    : SparseEntries(c.input(first), c.input(first + stride), c.input(first + 2 * stride)) {}

void SparseEntries::CheckBounds() const {
  for (int64_t i = 0; i < indices.count; ++i) {
    for (int64_t axis = 0; axis < indices.rank; ++axis) {
      Require(indices[i][axis] >= 0 && indices[i][axis] < shape[axis], "indices[", i, "] = ", indices[i],
              " is out of bounds: need 0 <= index < ", shape);
    }
  }
}

void SparseEntries::CheckCanonical() const {
  CheckBounds();
  for (int64_t i = 1; i < indices.count; ++i) {
    const int order = ComparePositions(indices[i - 1], indices[i]);
    Require(order < 0, "indices[", i, "] = ", indices[i],
            order == 0 ? " is repeated" : " is out of order; sort the indices with SparseReorder");
  }
}

int ComparePositions(std::span<const int64_t> a, std::span<const int64_t> b) {
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] != b[axis]) return a[axis] < b[axis] ? -1 : 1;
  }
  return 0;
}

Dims SortedOrder(const Coordinates& indices, int64_t axes) {
  Dims order(indices.count);
  std::iota(order.begin(), order.end(), 0);
  const auto precedes = [&](int64_t a, int64_t b) {
    return ComparePositions(indices[a].first(axes), indices[b]) < 0;
  };
  if (!std::is_sorted(order.begin(), order.end(), precedes))
    std::stable_sort(order.begin(), order.end(), precedes);
  return order;
}

Dims RunStarts(const Coordinates& indices, const Dims& order, int64_t axes) {
  Dims starts;
  for (int64_t i = 0; i < indices.count; ++i) {
    if (i == 0 || ComparePositions(indices[order[i - 1]].first(axes), indices[order[i]]) != 0)
      starts.push_back(i);
  }
  starts.push_back(indices.count);
  return starts;
}

Tensor TakeRows(const Tensor& x, std::span<const int64_t> rows) {
  Tensor result(x.dtype(), JoinShapes({std::ssize(rows)}, x.shape(), 1));
  if (result.elements() > 0) GatherRows(x, 1, x.dim(0), x.shape().Product(1, x.rank()), rows, result);
  return result;
}

Tensor SliceRows(const Tensor& x, int64_t first, int64_t last) {
  return x.View(first * x.shape().Product(1, x.rank()), JoinShapes({last - first}, x.shape(), 1));
}

Tensor JoinElements(DType dtype, const std::vector<Tensor>& parts) {
  int64_t count = 0;
  for (const Tensor& part : parts) count += part.elements();
  Tensor result(dtype, {count});
  count = 0;
  for (const Tensor& part : parts) {
    CopyElements(part, 0, result, count, part.elements());
    count += part.elements();
  }
  return result;
}

void SetSparseOutput(KernelContext& c, std::span<const int64_t> indices, Tensor values,
                     std::span<const int64_t> shape, int first, int stride) {
  SetIndexOutput(c, first, {values.elements(), std::ssize(shape)}, indices);
  c.SetOutput(first + stride, std::move(values));
  SetIndexVector(c, first + 2 * stride, shape);
}

Dims ReadSplits(const Tensor& splits, int64_t items) {
  Dims result = ReadIndexVector(splits, "the row splits");
  Require(!result.empty(), "Splits must be non-empty");
  Require(result.front() == 0 && result.back() == items && std::is_sorted(result.begin(), result.end()),
          "Invalid row splits: they must be sorted values from 0 to ", items);
  return result;
}

}  // namespace runnel
