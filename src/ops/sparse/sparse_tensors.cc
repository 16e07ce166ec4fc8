#include <algorithm>

#include "kernels/copy.h"
#include "kernels/scatter.h"
#include "ops/arguments.h"
#include "ops/sparse/entries.h"
#include "runtime/registry.h"
#include "tensor/complex.h"

namespace runnel {
namespace {

class SparseToDense : public Kernel {
 public:
  explicit SparseToDense(const KernelSetup& setup) : validates_(setup.attrs.Bool("validate_indices")) {}

  void Run(KernelContext& c) const override {
    const Tensor& given = c.input(0);
    const Coordinates indices(given.rank() < 2 ? given.Reshaped({given.elements(), 1}) : given);
    Require(c.input(1).rank() == 1, "output_shape must be rank 1, but has shape ", c.input(1).shape());
    const Shape shape = c.input(1).ToShape();
    const Tensor& values = c.input(2);
    Require(values.rank() == 0 || values.shape() == Shape{indices.count},
            "sparse_values has incorrect shape ", values.shape(), ", should be [] or [", indices.count, "]");
    Require(c.input(3).rank() == 0, "default_value should be a scalar, but has shape ", c.input(3).shape());
    const Dims offsets = indices.OffsetsIn(shape);
    for (int64_t i = 1; validates_ && i < indices.count; ++i) {
      Require(offsets[i] != offsets[i - 1], "indices[", i, "] = ", indices[i], " is repeated");
      Require(offsets[i] > offsets[i - 1], "indices[", i, "] = ", indices[i],
              " is out of order; sort the indices with SparseReorder");
    }
    Tensor& dense = c.Allocate(0, shape);
    FillWith(c.input(3), dense);
    ScatterRows(nullptr, values, Dims(values.rank() == 0 ? indices.count : 0), offsets, 1, dense);
  }

 private:
  bool validates_;
};

Shape WithSizeInferred(Dims dims, const Shape& input) {
  auto* const unknown = std::find(dims.begin(), dims.end(), -1);
  if (unknown == dims.end()) return Shape(dims);
  *unknown = 1;
  Require(std::count(dims.begin(), dims.end(), -1) == 0, "only one output dimension may be -1");
  const int64_t known = Shape(dims).elements();
  Require(known > 0, "reshape cannot infer the missing size unless all the others are non-zero");
  Require(input.elements() % known == 0, "Input to reshape is a SparseTensor with ", input.elements(),
          " dense values, but the requested shape requires a multiple of ", known);
  *unknown = input.elements() / known;
  return Shape(dims);
}

void SparseReshape(KernelContext& c) {
  const Coordinates indices(c.input(0));
  const Shape from(ReadIndexVector(c.input(1), "input_shape"));
  const Dims requested = ReadIndexVector(c.input(2), "new_shape");
  const Shape to = WithSizeInferred(requested, from);
  Require(from.elements() == to.elements(), "Input to reshape is a tensor with ", from.elements(),
          " dense values, which cannot have the shape ", requested);
  SetIndexVector(c, 1, to.dims());
  if (from == to) {
    c.SetOutput(0, c.TakeInput(0));
    return;
  }
  int64_t* position = c.Allocate(0, {indices.count, to.rank()}).mutable_data<int64_t>();
  for (int64_t offset : indices.OffsetsIn(from)) {
    for (int axis = to.rank() - 1; axis >= 0; --axis) {
      position[axis] = offset % to[axis];
      offset /= to[axis];
    }
    position += to.rank();
  }
}

void SparseReorder(KernelContext& c) {
  const SparseEntries x(c, 0);
  const Dims order = SortedOrder(x.indices, x.indices.rank);
  for (int i = 0; i < 2; ++i) c.SetOutput(i, TakeRows(c.input(i), order));
}

// The result is sorted by row, and within a row keeps the input's order.
void FillEmptyRows(KernelContext& c, const Tensor& given, const Dims& dense_shape) {
  const Coordinates indices(given);
  indices.CheckValues(c.input(1));
  Require(!dense_shape.empty(), "Dense shape cannot be empty");
  indices.CheckRank(std::ssize(dense_shape));
  const int64_t rows = dense_shape[0];
  Tensor counts = Tensor::Zeros(DType::kInt64, {rows});
  int64_t* next = counts.mutable_data<int64_t>();
  for (int64_t i = 0; i < indices.count; ++i) {
    const int64_t row = indices[i][0];
    Require(row >= 0 && row < rows, "indices(", i, ", 0) is invalid: ", row, " is not in [0, ", rows, ")");
    ++next[row];
  }

  const int64_t total = indices.count + std::count(next, next + rows, 0);
  Tensor& filled = c.SetOutput(0, Tensor::Zeros(DType::kInt64, {total, indices.rank}));
  bool* is_empty = c.Allocate(2, {rows}).mutable_data<bool>();
  for (int64_t row = 0, start = 0; row < rows; ++row) {
    is_empty[row] = next[row] == 0;
    filled.mutable_data<int64_t>()[start * indices.rank] = row;
    start += std::max<int64_t>(std::exchange(next[row], start), 1);
  }
  const std::span<int64_t> moved_to = c.Allocate(3, {indices.count}).mutable_span<int64_t>();
  for (int64_t i = 0; i < indices.count; ++i) moved_to[i] = next[indices[i][0]]++;
  ScatterRows(nullptr, given, {}, moved_to, indices.rank, filled);
  Tensor& values = c.Allocate(1, {total});
  FillWith(WithRank(c.input(3), 0, "default_value"), values);
  ScatterRows(nullptr, c.input(1), {}, moved_to, 1, values);
}

void SparseFillEmptyRows(KernelContext& c) {
  FillEmptyRows(c, c.input(0), ReadIndexVector(c.input(2), "dense_shape"));
}

void RaggedFillEmptyRows(KernelContext& c) {
  const Tensor& rows = WithRank(c.input(0), 1, "value_rowids");
  FillEmptyRows(c, rows.Reshaped({rows.elements(), 1}), {ReadScalarIndex(c.input(2), "nrows")});
  c.output(0).Reshape({c.output(0).elements()});
}

void SparseFillEmptyRowsGrad(KernelContext& c) {
  const Dims moved_to = ReadIndexVector(c.input(0), "reverse_index_map");
  const Tensor& gradient = WithRank(c.input(1), 1, "grad_values");
  for (const int64_t position : moved_to) {
    Require(position >= 0 && position < gradient.elements(), "Elements in reverse index must be in [0, ",
            gradient.elements(), "), but one is ", position);
  }
  GatherRows(gradient, 1, gradient.elements(), 1, moved_to, c.Allocate(0, c.input(0).shape()));
  std::vector<bool> was_given(gradient.elements());
  for (const int64_t position : moved_to) was_given[position] = true;
  Dispatch<NumericTypes>(gradient.dtype(), [&]<class T>() {
    T sum(0);
    for (int64_t i = 0; i < gradient.elements(); ++i)
      sum = was_given[i] ? sum : T(sum + gradient.data<T>()[i]);
    c.SetOutput(1, Tensor::Scalar(sum));
  });
}

}  // namespace

void AddSparseTensorOps(OpRegistry& ops) {
  ops.Add<SparseToDense>(
      "SparseToDense(sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T) "
      "-> (dense: T) where validate_indices: bool = true, T: type, Tindices: type => {*b}");
  ops.Add(
      "SparseReshape(input_indices: int64, input_shape: int64, new_shape: int64) -> (output_indices: int64, "
      "output_shape: int64) => {a[0] c} {c}",
      SparseReshape);
  ops.Add(
      "SparseReorder(input_indices: int64, input_values: T, input_shape: int64) -> (output_indices: int64, "
      "output_values: T) where T: type => {a} {b}",
      SparseReorder);
  ops.Add(
      "SparseFillEmptyRows(indices: int64, values: T, dense_shape: int64, default_value: T) "
      "-> (output_indices: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64) "
      "where T: type => {? a[1]} {?} {?} {b}",
      SparseFillEmptyRows);
  ops.Add(
      "SparseFillEmptyRowsGrad(reverse_index_map: int64, grad_values: T) -> (d_values: T, "
      "d_default_value: T) where T: type => {a} {}",
      SparseFillEmptyRowsGrad);
  ops.Add(
      "RaggedFillEmptyRows(value_rowids: int64, values: T, nrows: int64, default_value: T) "
      "-> (output_value_rowids: int64, output_values: T, empty_row_indicator: bool, "
      "reverse_index_map: int64) where T: type => {?} {?} {?} {b}",
      RaggedFillEmptyRows);
  ops.Add(
      "RaggedFillEmptyRowsGrad(reverse_index_map: int64, grad_values: T) -> (d_values: T, "
      "d_default_value: T) where T: type => {a} {}",
      SparseFillEmptyRowsGrad);
}

}  // namespace runnel
