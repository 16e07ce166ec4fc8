// Cutting sparse tensors up and putting them together.

#include <algorithm>

#include "ops/sparse/entries.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class SparseConcat : public Kernel {
 public:
  explicit SparseConcat(const KernelSetup& setup) : axis_(setup.attrs.Int("concat_dim")) {
    Require(!setup.input_types.empty(), "there must be something to concatenate");
  }

  void Run(KernelContext& c) const override {
    const int count = c.num_inputs() / 3;
    Dims shape = ReadIndexVector(c.input(2 * count), "the dense shape");
    const int axis = NormalizeAxis(axis_, static_cast<int>(shape.size()));
    int64_t length = 0;
    std::vector<Tensor> indices, values;
    for (int i = 0; i < count; ++i) {
      const SparseEntries part(c, i, count);
      if (part.shape.size() == shape.size()) shape[axis] = part.shape[axis];
      Require(part.shape == shape, "Input shapes must match but for axis ", axis, ": ", shape, " and ",
              part.shape);
      int64_t* moved = indices.emplace_back(c.input(i).Clone()).mutable_data<int64_t>();
      for (int64_t row = 0; row < part.indices.count; ++row) moved[row * part.indices.rank + axis] += length;
      values.push_back(part.values);
      Require(!__builtin_add_overflow(length, shape[axis], &length), "the sizes of axis ", axis, " overflow");
    }
    shape[axis] = length;
    const Tensor all_values = JoinElements(c.output_dtype(1), values);
    const Tensor all =
        JoinElements(DType::kInt64, indices).Reshaped({all_values.elements(), std::ssize(shape)});
    const Dims order = SortedOrder(Coordinates(all), all.dim(1));
    SetSparseOutput(c, TakeRows(all, order).span<int64_t>(), TakeRows(all_values, order), shape);
  }

 private:
  int64_t axis_;
};

// Sets a sparse output to some of x's entries, with `start` as their origin.
void SetPiece(KernelContext& c, const SparseEntries& x, const Dims& rows, const Dims& start,
              const Dims& shape, int first, int stride) {
  Dims indices;
  for (const int64_t row : rows) {
    for (size_t axis = 0; axis < start.size(); ++axis) indices.push_back(x.indices[row][axis] - start[axis]);
  }
  SetSparseOutput(c, indices, TakeRows(x.values, rows), shape, first, stride);
}

void SparseSlice(KernelContext& c) {
  const SparseEntries x(c, 0);
  const Dims start = ReadIndexVector(c.input(3), "start");
  const Dims size = ReadIndexVector(c.input(4), "size");
  Require(start.size() == x.shape.size() && size.size() == x.shape.size(), "start ", start, " and size ",
          size, " must be as long as the dense shape, ", x.shape);
  Dims shape = size;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Require(size[axis] >= 0, "size ", size, " must not be negative");
    shape[axis] =
        static_cast<int64_t>(std::clamp<__int128>(__int128{x.shape[axis]} - start[axis], 0, size[axis]));
  }
  Dims rows;
  for (int64_t row = 0; row < x.indices.count; ++row) {
    bool is_inside = true;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const __int128 at = __int128{x.indices[row][axis]} - start[axis];
      is_inside = is_inside && at >= 0 && at < size[axis];
    }
    if (is_inside) rows.push_back(row);
  }
  SetPiece(c, x, rows, start, shape, 0, 1);
}

// Where the size does not divide, the first pieces are longer by one.
void SparseSplit(KernelContext& c) {
  const SparseEntries x(c, 1);
  const auto rank = static_cast<int>(x.shape.size());
  Require(c.input(0).rank() == 0, "axis should be a scalar, but has shape ", c.input(0).shape());
  const int64_t given = c.input(0).ToInt();
  Require(given >= -rank && given < rank, "axis should be in range [", -rank, ", ", rank, "), but is ",
          given);
  const int axis = NormalizeAxis(given, rank);
  const int count = c.num_outputs() / 3;
  Require(count >= 1 && count <= x.shape[axis], "num_split should be between 1 and ", x.shape[axis], ", not ",
          count);
  x.CheckBounds();
  const int64_t length = x.shape[axis] / count;
  const int64_t longer = x.shape[axis] % count;
  std::vector<Dims> rows(count);
  for (int64_t row = 0; row < x.indices.count; ++row) {
    const int64_t at = x.indices[row][axis];
    rows[at < longer * (length + 1) ? at / (length + 1) : (at - longer) / length].push_back(row);
  }
  Dims start(x.shape.size());
  Dims shape = x.shape;
  for (int i = 0; i < count; ++i) {
    shape[axis] = length + (i < longer ? 1 : 0);
    SetPiece(c, x, rows[i], start, shape, i, count);
    start[axis] += shape[axis];
  }
}

}  // namespace

void AddSparsePieceOps(OpRegistry& ops) {
  ops.Add<SparseConcat>(
      "SparseConcat(indices: N * int64, values: N * T, shapes: N * int64) -> (output_indices: int64, "
      "output_values: T, output_shape: int64) where concat_dim: int, N: int, T: type => {? ?} {?}");
  ops.Add(
      "SparseSlice(indices: int64, values: T, shape: int64, start: int64, size: int64) "
      "-> (output_indices: int64, output_values: T, output_shape: int64) where T: type => {? a[1]} {?} {c}",
      SparseSlice);
  ops.Add(
      "SparseSplit(split_dim: int64, indices: int64, values: T, shape: int64) "
      "-> (output_indices: num_split * int64, output_values: num_split * T, output_shape: num_split * int64) "
      "where num_split: int, T: type => {? ?} {?}",
      SparseSplit);
}

}  // namespace runnel
