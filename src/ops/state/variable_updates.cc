// Changing some or all of a variable's elements in place. Each op serves both kinds of variable.
#include <limits>

#include "kernels/broadcast.h"
#include "kernels/scatter.h"
#include "ops/arguments.h"
#include "ops/array/scatter.h"
#include "ops/array/slice.h"
#include "ops/state/handles.h"
#include "ops/state/locked_variables.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

class AssignUpdate : public Kernel {
 public:
  explicit AssignUpdate(const KernelSetup& setup) : dtype_(setup.input_types[1].dtype) {
    const bool adds = setup.op.starts_with("AssignAdd");
    loop_ = FindVectorLoop(adds ? VectorBinary::kAdd : VectorBinary::kSub, dtype_);
    if (loop_ == nullptr) loop_ = FindScatterLoop(adds ? "Add" : "Sub", dtype_);
  }

  void Run(KernelContext& c) const override {
    const LockedVariables variables(c, 1, dtype_);
    Tensor& value = variables[0];
    Require(value.shape() == c.input(1).shape(), "Cannot update variable with shape ", value.shape(),
            " using a Tensor with shape ", c.input(1).shape(), ", shapes must be equal; give '",
            c.handle(0).name, "' an update of the same size");
    ApplyBinary(loop_, kVectorElementNs, value, c.input(1), value);
  }

 private:
  DType dtype_;
  BinaryLoop loop_;
};

class ScatterUpdate : public Kernel {
 public:
  explicit ScatterUpdate(const KernelSetup& setup)
      : dtype_(setup.input_types[2].dtype), combine_(FindScatterLoop(setup.op, dtype_)) {}

  void Run(KernelContext& c) const override {
    const Shape& outer = c.input(1).shape();
    const Dims rows = ReadIndices(c.input(1));
    const Tensor updates = Stable(c.input(2));
    const LockedVariables variables(c, 1, dtype_);
    Tensor& value = variables[0];
    WithRankAtLeast(value, 1, "params");
    const Shape expected = JoinShapes(outer, value.shape(), 1);
    Require(updates.rank() == 0 || updates.shape() == expected,
            "Must have updates.shape = indices.shape + params.shape[1:] or updates.shape = []: updates must "
            "be of shape ",
            expected, ", but has shape ", updates.shape());
    CheckIndices(rows, outer, value.dim(0), "indices");
    const int64_t length = value.shape().Product(1, value.rank());
    if (updates.shape() == expected) return ScatterRows(combine_, updates, {}, rows, length, value);
    Tensor row(dtype_, {length});
    FillWith(updates, row);
    ScatterRows(combine_, row, Dims(rows.size(), 0), rows, length, value);
  }

 private:
  DType dtype_;
  BinaryLoop combine_;
};

class ScatterNdUpdate : public Kernel {
 public:
  explicit ScatterNdUpdate(const KernelSetup& setup)
      : dtype_(setup.input_types[2].dtype),
        combine_(FindScatterLoop(setup.op, dtype_)),
        policy_(ReadBadIndicesPolicy(setup.attrs)) {}

  void Run(KernelContext& c) const override {
    const Tensor updates = Stable(c.input(2));
    const LockedVariables variables(c, 1, dtype_);
    ScatterNdInto(variables[0], c.input(1), updates, combine_, policy_);
  }

 private:
  DType dtype_;
  BinaryLoop combine_;
  BadIndices policy_;
};

class StridedSliceAssign : public Kernel {
 public:
  explicit StridedSliceAssign(const KernelSetup& setup) : masks_(setup.attrs) {}

  void Run(KernelContext& c) const override {
    // It may be a view of the very storage that is about to change.
    const Tensor update = Stable(c.input(4));
    const LockedVariables variables(c, 1, update.dtype());
    Tensor& value = variables[0];
    WriteRegion(update, masks_.Resolve(value.shape(), c.input(1), c.input(2), c.input(3)), value);
  }

 private:
  StridedSliceMasks masks_;
};

class CountUpTo : public Kernel {
 public:
  explicit CountUpTo(const KernelSetup& setup) : limit_(setup.attrs.Int("limit")) {}

  void Run(KernelContext& c) const override {
    const LockedVariables variables(c, 1, c.output_dtype(0));
    WithRank(variables[0], 0, "the counter");
    Dispatch<IndexTypes>(c.output_dtype(0), [&]<class T>() {
      T& count = *variables[0].mutable_data<T>();
      if (count >= limit_ || count == std::numeric_limits<T>::max())
        throw OutOfRange("Reached limit of ", limit_);
      c.SetOutput(0, Tensor::Scalar<T>(count++));
    });
  }

 private:
  int64_t limit_;
};

}  // namespace

void AddVariableUpdateOps(OpRegistry& ops) {
  for (const char* kind : {"Add", "Sub"}) {
    ops.Add<AssignUpdate>(Cat("updates_state Assign", kind, "(ref: ref T, value: T) -> (output_ref: ref T) ",
                              "where T: type, use_locking: bool = false => {a}"));
    ops.Add<AssignUpdate>(Cat("stateful updates_state Assign", kind,
                              "VariableOp(resource: resource, value: dtype) -> () where dtype: type"));
  }
  for (const std::string_view kind : {"Update", "Add", "Sub", "Mul", "Div", "Min", "Max"}) {
    const std::string on_ref =
        Cat(kind, "(ref: ref T, indices: Tindices, updates: T) -> (output_ref: ref T) ",
            "where T: type, Tindices: type, use_locking: bool = ", kind == "Update" ? "true" : "false");
    ops.Add<ScatterUpdate>(Cat("updates_state Scatter", on_ref, " => {a}"));
    ops.Add<ScatterUpdate>(Cat("stateful updates_state ResourceScatter", kind,
                               "(resource: resource, indices: Tindices, ",
                               "updates: dtype) -> () where dtype: type, Tindices: type"));
    if (kind == "Mul" || kind == "Div") continue;
    ops.Add<ScatterNdUpdate>(
        Cat("updates_state ScatterNd", on_ref, ", bad_indices_policy: string = '' => {a}"));
    ops.Add<ScatterNdUpdate>(
        Cat("stateful updates_state ResourceScatterNd", kind, "(ref: resource, indices: Tindices, ",
            "updates: T) -> () where T: type, Tindices: type, use_locking: bool = true, ",
            "bad_indices_policy: string = ''"));
  }
  constexpr std::string_view kSliceAttrs =
      " where T: type, Index: type, begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, "
      "new_axis_mask: int = 0, shrink_axis_mask: int = 0";
  ops.Add<StridedSliceAssign>(
      Cat("updates_state StridedSliceAssign(ref: ref T, begin: Index, end: Index, strides: Index, ",
          "value: T) -> (output_ref: ref T)", kSliceAttrs, " => {a}"));
  ops.Add<StridedSliceAssign>(
      Cat("stateful updates_state ResourceStridedSliceAssign(ref: resource, begin: Index, ",
          "end: Index, strides: Index, value: T) -> ()", kSliceAttrs));
  ops.Add<CountUpTo>("updates_state CountUpTo(ref: ref T) -> (output: T) where limit: int, T: type => {}");
  ops.Add<CountUpTo>(
      "stateful updates_state ResourceCountUpTo(resource: resource) -> (output: T) where limit: int, T: type "
      "=> {}");
}

}  // namespace runnel
