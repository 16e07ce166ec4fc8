#include "ops/array/scatter.h"

#include <algorithm>

#include "kernels/copy.h"
#include "kernels/plain_loops.h"
#include "kernels/reduce.h"
#include "kernels/scatter.h"
#include "ops/arguments.h"
#include "ops/array/writable.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"
#include "tensor/complex.h"

namespace runnel {

namespace {

void JoinStrings(const void* a, const void* b, void* out, int64_t count, Repeat repeat) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<std::string*>(out)[i] = static_cast<const std::string*>(a)[repeat == Repeat::kLeft ? 0 : i] +
                                        static_cast<const std::string*>(b)[repeat == Repeat::kRight ? 0 : i];
  }
}

}  // namespace

BinaryLoop FindScatterLoop(std::string_view op, DType dtype) {
  if (op.ends_with("Update")) return nullptr;
  if (op.ends_with("Add") && dtype == DType::kString) return JoinStrings;
  if (op.ends_with("Min")) return FindReducer(Reduction::kMin, dtype).combine;
  if (op.ends_with("Max") || (op.ends_with("Add") && dtype == DType::kBool)) {
    return FindReducer(Reduction::kMax, dtype).combine;
  }
  if (op.ends_with("Add")) return FindReducer(Reduction::kSum, dtype).combine;
  return Dispatch<NumericTypes>(dtype, [&]<class T>() -> BinaryLoop {
    if (op.ends_with("Mul")) return &PlainBinaryLoop<T, decltype(kTimes)>;
    if (op.ends_with("Div")) return &PlainBinaryLoop<T, decltype(kQuotient)>;
    return &PlainBinaryLoop<T, decltype(kMinus)>;
  });
}

void ScatterNdInto(Tensor& target, const Tensor& indices, const Tensor& updates, BinaryLoop combine,
                   BadIndices policy) {
  Require(target.rank() > 0, "Output must be at least 1-D, got shape: ", target.shape());
  WithRankAtLeast(indices, 1, "indices");
  if (indices.elements() == 0 && updates.elements() == 0) return;
  Require(target.elements() > 0 || updates.elements() == 0,
          "Indices and updates specified for empty output of shape ", target.shape());
  // A vector of indices numbers rows.
  const Tensor positions = indices.rank() == 1 ? indices.Reshaped({indices.dim(0), 1}) : indices;
  const int64_t depth = positions.shape().back();
  Require(depth <= target.rank(), "indices of shape ", positions.shape(),
          " have more coordinates than shape ", target.shape(), " has dimensions");
  const Shape expected = JoinShapes(positions.shape().Sub(0, positions.rank() - 1), target.shape(), depth);
  Require(updates.shape() == expected, "updates must have shape ", expected, " to match indices ",
          indices.shape(), " and an output of shape ", target.shape(), ", but has ", updates.shape());
  ScatterRows(combine, updates, {}, RowsAt(positions, target.shape(), "shape", policy),
              target.shape().Product(depth, target.rank()), target);
}

namespace {

// ScatterNd adds to zeros, and the others change a copy of their first input.
class TensorScatter : public Kernel {
 public:
  explicit TensorScatter(const KernelSetup& setup)
      : makes_zeros_(setup.op == "ScatterNd"),
        combine_(FindScatterLoop(makes_zeros_ ? "Add" : setup.op, setup.output_types[0].dtype)),
        policy_(ReadBadIndicesPolicy(setup.attrs)) {}

  void Run(KernelContext& c) const override {
    if (!makes_zeros_) return ScatterNdInto(WritableCopy(c, 0, 0), c.input(1), c.input(2), combine_, policy_);
    const Shape shape = WithRank(c.input(2), 1, "shape").ToShape();
    Tensor& result = c.SetOutput(0, Tensor::Zeros(c.output_dtype(0), shape));
    ScatterNdInto(result, c.input(0), c.input(1), combine_, policy_);
  }

 private:
  bool makes_zeros_;
  BinaryLoop combine_;
  BadIndices policy_;
};

// Row numbers wrap around. A ref variable's storage is written in place; see ExposeInplaceWrites.
class Inplace : public Kernel {
 public:
  explicit Inplace(const KernelSetup& setup)
      : combine_(FindScatterLoop(setup.op, setup.output_types[0].dtype)) {}

  void Run(KernelContext& c) const override {
    const Shape& shape = WithRankAtLeast(c.input(0), 1, "x").shape();
    Dims rows = ReadIndexVector(c.input(1), "i");
    const Tensor& updates = c.input(2);
    Require(updates.rank() == shape.rank() && updates.shape() == JoinShapes({updates.dim(0)}, shape, 1),
            "x and v shape doesn't match: ", shape, " vs. ", updates.shape());
    Require(std::ssize(rows) == updates.dim(0), "i and x shape doesn't match at index 0: there are ",
            rows.size(), " row numbers for v of shape ", updates.shape());
    Tensor& result = c.input(0).is_volatile() ? c.SetOutput(0, c.input(0)) : WritableCopy(c, 0, 0);
    if (result.elements() == 0) return;
    for (int64_t& row : rows) row = (row % shape[0] + shape[0]) % shape[0];
    ScatterRows(combine_, updates.is_volatile() ? updates.Clone() : updates, {}, rows,
                shape.Product(1, shape.rank()), result);
    // This holds no variable's lock, so another step may have taken a version in the middle of the write.
    result.mutable_raw();
  }

 private:
  BinaryLoop combine_;
};

void DynamicPartition(KernelContext& c) {
  const Tensor& data = c.input(0);
  const Shape& outer = c.input(1).shape();
  Require(StartsWith(data.shape(), outer),
          "data.shape must start with partitions.shape, got data.shape = ", data.shape(),
          ", partitions.shape = ", outer);
  const Dims partitions = ReadIndices(c.input(1));
  CheckIndices(partitions, outer, c.num_outputs(), "partitions");
  std::vector<Dims> rows(c.num_outputs());
  for (int64_t row = 0; row < outer.elements(); ++row) rows[partitions[row]].push_back(row);
  const int64_t length = data.shape().Product(outer.rank(), data.rank());
  for (int part = 0; part < c.num_outputs(); ++part) {
    const Shape shape = JoinShapes({static_cast<int64_t>(rows[part].size())}, data.shape(), outer.rank());
    GatherRows(data, 1, outer.elements(), length, rows[part], c.Allocate(part, shape));
  }
}

void DynamicStitch(KernelContext& c) {
  const int parts = c.num_inputs() / 2;
  Require(parts > 0, "there must be at least one input");
  std::vector<Dims> rows;
  Shape row_shape;
  int64_t count = 0;
  for (int part = 0; part < parts; ++part) {
    const Shape& outer = c.input(part).shape();
    const Shape& shape = c.input(parts + part).shape();
    Require(StartsWith(shape, outer), "data[", part, "].shape = ", shape, " does not start with indices[",
            part, "].shape = ", outer);
    if (part == 0) row_shape = shape.Sub(outer.rank(), shape.rank());
    Require(row_shape == shape.Sub(outer.rank(), shape.rank()), "the rows of data[", part, "], of shape ",
            shape, ", differ from those of data[0], which are ", row_shape);
    for (const int64_t row : rows.emplace_back(ReadIndices(c.input(part)))) {
      Require(row >= 0, "indices[", part, "] holds ", row, ", which is out of range");
      count = std::max(count, row + 1);
    }
  }
  Tensor& merged = c.SetOutput(0, Tensor::Zeros(c.output_dtype(0), JoinShapes({count}, row_shape, 0)));
  for (int part = 0; part < parts; ++part) {
    ScatterRows(nullptr, c.input(parts + part), {}, rows[part], row_shape.elements(), merged);
  }
}

}  // namespace

void AddScatterOps(OpRegistry& ops) {
  ops.Add<TensorScatter>(
      "ScatterNd(indices: Tindices, updates: T, shape: Tindices) -> (output: T) where T: type, "
      "Tindices: type, bad_indices_policy: string = '' => {*c}");
  for (const char* kind : {"Update", "Add", "Sub", "Max", "Min"}) {
    ops.Add<TensorScatter>(Cat("TensorScatter", kind,
                               "(tensor: T, indices: Tindices, updates: T) -> (output: T) ",
                               "where T: type, Tindices: type, bad_indices_policy: string = '' => {a}"));
  }
  ops.Add<TensorScatter>(
      "ScatterNdNonAliasingAdd(input: T, indices: Tindices, updates: T) -> (output: T) where T: type, "
      "Tindices: type, bad_indices_policy: string = '' => {a}");
  for (const char* kind : {"Update", "Add", "Sub"}) {
    ops.Add<Inplace>(
        Cat("writes_input Inplace", kind, "(x: T, i: int32, v: T) -> (y: T) where T: type => {a}"));
  }
  ops.Add(
      "DynamicPartition(data: T, partitions: int32) -> (outputs: num_partitions * T) "
      "where num_partitions: int, T: type",
      DynamicPartition, shapes::DynamicPartition);
  ops.Add("DynamicStitch(indices: N * int32, data: N * T) -> (merged: T) where N: int, T: type",
          DynamicStitch, shapes::DynamicStitch);
  ops.Add("ParallelDynamicStitch(indices: N * int32, data: N * T) -> (merged: T) where N: int, T: type",
          DynamicStitch, shapes::DynamicStitch);
}

}  // namespace runnel
