// Arithmetic between two sparse tensors, and over groups of one's entries.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "kernels/copy.h"
#include "kernels/reduce.h"
#include "kernels/scatter.h"
#include "ops/sparse/entries.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// The union of two sorted lists of positions, and where in it each list's entries went.
struct Union {
  Union(const Coordinates& a, const Coordinates& b) {
    Require(a.rank == b.rank, "Operands do not have the same ranks: ", a.rank, " and ", b.rank);
    for (int64_t i = 0, j = 0; i < a.count || j < b.count; ++count) {
      const int order = i == a.count ? 1 : j == b.count ? -1 : ComparePositions(a[i], b[j]);
      const std::span<const int64_t> position = order <= 0 ? a[i] : b[j];
      indices.insert(indices.end(), position.begin(), position.end());
      is_shared.push_back(order == 0);
      if (order <= 0) targets[0].push_back(count), ++i;
      if (order >= 0) targets[1].push_back(count), ++j;
    }
  }

  // One list's values, with zeros at the other's positions.
  Tensor Spread(int side, const Tensor& values) const {
    Tensor result = Tensor::Zeros(values.dtype(), {count});
    ScatterRows(nullptr, values, {}, targets[side], 1, result);
    return result;
  }

  int64_t count = 0;
  std::vector<int64_t> indices;
  std::vector<bool> is_shared;
  std::vector<int64_t> targets[2];
};

// Sets the indices and the values, and says which came from both operands.
std::vector<bool> Combine(KernelContext& c, Reduction reduction) {
  const SparseEntries a(c, 0);
  const SparseEntries b(c, 3);
  Require(!a.shape.empty() && a.shape == b.shape, "Operands' shapes do not match, or are empty: ", a.shape,
          " and ", b.shape);
  Union both(a.indices, b.indices);
  SetIndexOutput(c, 0, {both.count, a.indices.rank}, both.indices);
  ApplyBinary(FindReducer(reduction, a.values.dtype()).combine, kPlainElementNs, both.Spread(0, a.values),
              both.Spread(1, b.values), c.Allocate(1, {both.count}));
  return std::move(both.is_shared);
}

void SparseAdd(KernelContext& c) {
  const double threshold = CastTo(DType::kDouble, WithRank(c.input(6), 0, "thresh")).scalar<double>();
  const std::vector<bool> is_shared = Combine(c, Reduction::kSum);
  c.SetOutput(2, c.input(2));
  const Tensor sums = CastTo(DType::kComplex128, c.output(1));
  const auto* parts = static_cast<const double*>(sums.raw());
  Dims kept;
  for (int64_t i = 0; i < sums.elements(); ++i) {
    if (!is_shared[i] || std::hypot(parts[2 * i], parts[2 * i + 1]) >= threshold) kept.push_back(i);
  }
  if (std::ssize(kept) == sums.elements()) return;
  for (int i = 0; i < 2; ++i) c.SetOutput(i, TakeRows(c.output(i), kept));
}

// The gradient at each of `wanted`, and zero where the result had no entry.
Tensor GradientAt(const Coordinates& wanted, const Coordinates& result, const Tensor& gradient) {
  result.CheckValues(gradient);
  const Union both(wanted, result);
  return TakeRows(both.Spread(1, gradient), both.targets[0]);
}

void SparseAddGrad(KernelContext& c) {
  const Coordinates sum(c.input(3));
  for (int i = 0; i < 2; ++i) c.SetOutput(i, GradientAt(Coordinates(c.input(1 + i)), sum, c.input(0)));
}

// A slice keeps its input's order, which need not be sorted.
void SparseSliceGrad(KernelContext& c) {
  const Coordinates input(c.input(1));
  const Dims start = ReadIndexVector(c.input(2), "input_start");
  Coordinates slice(c.input(3));
  slice.CheckValues(c.input(0));
  input.CheckRank(std::ssize(start));
  slice.CheckRank(std::ssize(start));
  for (size_t i = 0; i < slice.all.size(); ++i) slice.all[i] += start[i % start.size()];
  Dims targets;
  for (int64_t i = 0; i < input.count && std::ssize(targets) < slice.count; ++i) {
    if (ComparePositions(input[i], slice[std::ssize(targets)]) == 0) targets.push_back(i);
  }
  Require(std::ssize(targets) == slice.count, "output_indices are not a slice of input_indices at ", start);
  ScatterRows(nullptr, c.input(0), {}, targets, 1,
              c.SetOutput(0, Tensor::Zeros(c.output_dtype(0), {input.count})));
}

// As in TensorFlow, the results are in the sorted order of the indices.
void SparseSoftmax(KernelContext& c) {
  const SparseEntries x(c, 0);
  Require(x.indices.rank >= 2, "Input should have rank >= 2, but has shape ", x.shape);
  x.CheckDenseSize();
  const Dims order = SortedOrder(x.indices, x.indices.rank);
  const Dims starts = RunStarts(x.indices, order, x.indices.rank - 1);
  Tensor result = CastTo(DType::kDouble, TakeRows(x.values, order));
  for (size_t run = 0; run + 1 < starts.size(); ++run) {
    const std::span<double> row =
        result.mutable_span<double>().subspan(starts[run], starts[run + 1] - starts[run]);
    const double top = *std::max_element(row.begin(), row.end());
    double sum = 0;
    for (double& value : row) sum += value = std::exp(value - top);
    for (double& value : row) value /= sum;
  }
  c.SetOutput(0, CastTo(c.output_dtype(0), result));
}

// Only the entries that are present take part, and where there are none a dense result is zero.
class SparseReduce : public Kernel {
 public:
  explicit SparseReduce(const KernelSetup& setup)
      : keep_dims_(setup.attrs.Bool("keep_dims")),
        reducer_(FindReducer(setup.op.starts_with("SparseReduceMax") ? Reduction::kMax : Reduction::kSum,
                             WidenedDType(setup.input_types[1].dtype))) {}

  void Run(KernelContext& c) const override {
    SparseEntries x(c, 0);
    x.CheckBounds();
    x.CheckDenseSize();
    Collapse(ReadIndices(c.input(3)), x);
    const int64_t rank = x.indices.rank;
    const Dims order = SortedOrder(x.indices, rank);
    const Dims starts = RunStarts(x.indices, order, rank);
    const Tensor sorted = WidenFloat16(TakeRows(x.values, order));
    Tensor results(sorted.dtype(), {std::ssize(starts) - 1});
    const size_t size = PlainSize(sorted.dtype());
    Dims indices;
    for (int64_t run = 0; run < results.elements(); ++run) {
      reducer_.fold(static_cast<const char*>(sorted.raw()) + starts[run] * size, 1,
                    starts[run + 1] - starts[run], static_cast<char*>(results.mutable_raw()) + run * size);
      const std::span<const int64_t> position = x.indices[order[starts[run]]];
      indices.insert(indices.end(), position.begin(), position.end());
    }
    results = CastTo(x.values.dtype(), results);
    if (c.num_outputs() == 3) return SetSparseOutput(c, indices, results, x.shape);
    x.indices.count = results.elements();
    x.indices.all = std::move(indices);
    Tensor& dense = c.SetOutput(0, Tensor::Zeros(results.dtype(), Shape(x.shape)));
    ScatterRows(nullptr, results, {}, x.indices.OffsetsIn(dense.shape()), 1, dense);
  }

 private:
  // Gives each entry the position of the result that it goes into.
  void Collapse(const Dims& axes, SparseEntries& x) const {
    std::vector<bool> is_reduced(x.shape.size());
    const auto rank = static_cast<int>(x.shape.size());
    for (const int64_t axis : axes) is_reduced[ReducedAxis(axis, rank)] = true;
    const auto collapse = [&](Dims& rows, int64_t kept_as) {
      size_t length = 0;
      for (size_t i = 0; i < rows.size(); ++i) {
        const bool goes = is_reduced[i % is_reduced.size()];
        if (!goes || keep_dims_) rows[length++] = goes ? kept_as : rows[i];
      }
      rows.resize(length);
    };
    collapse(x.indices.all, 0);
    collapse(x.shape, 1);
    x.indices.rank = std::ssize(x.shape);
  }

  bool keep_dims_;
  Reducer reducer_;
};

}  // namespace

#define RUNNEL_TWO_SPARSE \
  "a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64"
#define RUNNEL_REDUCE(name, outputs)                                                                     \
  name "(input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32) -> (" outputs \
       ") where keep_dims: bool = false, T: type"

void AddSparseMergeOps(OpRegistry& ops) {
  ops.Add("SparseAdd(" RUNNEL_TWO_SPARSE
          ", thresh: Treal) -> (sum_indices: int64, sum_values: T, sum_shape: int64) where T: type, Treal: "
          "type => {? a[1]} {?} {c}",
          SparseAdd);
  ops.Add("SparseSparseMaximum(" RUNNEL_TWO_SPARSE
          ") -> (output_indices: int64, output_values: T) where T: type => {? a[1]} {?}",
          [](KernelContext& c) { Combine(c, Reduction::kMax); });
  ops.Add("SparseSparseMinimum(" RUNNEL_TWO_SPARSE
          ") -> (output_indices: int64, output_values: T) where T: type => {? a[1]} {?}",
          [](KernelContext& c) { Combine(c, Reduction::kMin); });
  ops.Add(
      "SparseAddGrad(backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64) "
      "-> (a_val_grad: T, b_val_grad: T) where T: type => {b[0]} {c[0]}",
      SparseAddGrad);
  ops.Add(
      "SparseSliceGrad(backprop_val_grad: T, input_indices: int64, input_start: int64, "
      "output_indices: int64) -> (val_grad: T) where T: type => {b[0]}",
      SparseSliceGrad);
  ops.Add(
      "SparseSoftmax(sp_indices: int64, sp_values: T, sp_shape: int64) -> (output: T) where T: type => {b}",
      SparseSoftmax);
  ops.Add<SparseReduce>(RUNNEL_REDUCE("SparseReduceMax", "output: T") " => {...}");
  ops.Add<SparseReduce>(
      RUNNEL_REDUCE("SparseReduceMaxSparse",
                    "output_indices: int64, output_values: T, output_shape: int64") " => {? ?} {?}");
  ops.Add<SparseReduce>(
      RUNNEL_REDUCE("SparseReduceSumSparse",
                    "output_indices: int64, output_values: T, output_shape: int64") " => {? ?} {?}");
}

}  // namespace runnel
