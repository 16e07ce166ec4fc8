#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/array/slice.h"
#include "ops/math/conjugate.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

Dims Inverted(const Dims& permutation) {
  const auto size = static_cast<int64_t>(permutation.size());
  Dims inverse(size, -1);
  for (int64_t i = 0; i < size; ++i) {
    const int64_t value = permutation[i];
    Require(value >= 0 && value < size, value, " is out of range [0, ", size, ") in a permutation");
    Require(std::exchange(inverse[value], i) == -1, value, " is duplicated in a permutation");
  }
  return inverse;
}

Tensor TransposeInput(const KernelContext& c) {
  const Tensor& x = c.input(0);
  Dims permutation = ReadIndexVector(c.input(1), "perm");
  Require(c.input(1).dim(0) == x.rank(), "transpose expects a vector of size ", x.rank(), ", but perm is ",
          permutation);
  for (int64_t& axis : permutation) axis = NormalizeAxis(axis, x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    Require(std::ranges::count(permutation, axis) > 0, axis, " is missing from the permutation ",
            permutation);
  return Transposed(x, permutation);
}

void ConjugateTranspose(KernelContext& c) { c.SetOutput(0, Conjugated(TransposeInput(c))); }

void Flip(Layout& layout, int axis, int64_t size) {
  layout.offset += (size - 1) * layout.strides[axis];
  layout.strides[axis] = -layout.strides[axis];
}

void Reverse(KernelContext& c) {
  const Tensor& x = c.input(0);
  const auto flags = WithRank(c.input(1), 1, "dims").span<bool>();
  Require(c.input(1).dim(0) == x.rank(), "dims must have one value for each dimension of ", x.shape(),
          ", but has ", flags.size());
  Region region{x.shape(), DenseLayout(x.shape().dims())};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (flags[axis]) Flip(region.layout, axis, x.dim(axis));
  }
  c.SetOutput(0, ReadRegion(x, region));
}

void ReverseV2(KernelContext& c) {
  const Tensor& x = c.input(0);
  Region region{x.shape(), DenseLayout(x.shape().dims())};
  Dims flips(x.rank());
  for (const int64_t given : ReadIndexVector(c.input(1), "axis")) {
    const int axis = NormalizeAxis(given, x.rank());
    Require(++flips[axis] == 1, "axis ", axis, " specified more than once");
    Flip(region.layout, axis, x.dim(axis));
  }
  c.SetOutput(0, ReadRegion(x, region));
}

class ReverseSequence : public Kernel {
 public:
  explicit ReverseSequence(const KernelSetup& setup)
      : sequence_axis_(setup.attrs.Int("seq_dim")), batch_axis_(setup.attrs.Int("batch_dim")) {
    Require(sequence_axis_ >= 0, "Invalid seq_dim ", sequence_axis_, "; it must not be negative");
    Require(batch_axis_ >= 0, "Invalid batch_dim ", batch_axis_, "; it must not be negative");
    Require(sequence_axis_ != batch_axis_, "batch_dim == seq_dim == ", batch_axis_, "; they must differ");
  }

  void Run(KernelContext& c) const override {
    const Tensor& x = c.input(0);
    const int sequence_axis = NormalizeAxis(sequence_axis_, x.rank());
    const int batch_axis = NormalizeAxis(batch_axis_, x.rank());
    const Dims lengths = ReadIndexVector(c.input(1), "seq_lengths");
    Require(c.input(1).dim(0) == x.dim(batch_axis), "Length of seq_lengths != input.dims(", batch_axis,
            "): ", lengths.size(), " vs. ", x.dim(batch_axis));
    CheckIndices(lengths, c.input(1).shape(), x.dim(sequence_axis) + 1, "seq_lengths");
    Tensor& y = c.SetOutput(0, x.Clone());
    Dims dims(x.shape().begin(), x.shape().end());
    dims[batch_axis] = 1;
    Layout target = DenseLayout(x.shape().dims());
    for (const int64_t length : lengths) {
      dims[sequence_axis] = length;
      Layout source = target;
      Flip(source, sequence_axis, length);
      CopyStrided(dims, x, source, y, target);
      target.offset += target.strides[batch_axis];
    }
  }

 private:
  int64_t sequence_axis_;
  int64_t batch_axis_;
};

void Roll(KernelContext& c) {
  Tensor x = c.input(0);
  Require(x.rank() > 0, "input must be 1-D or higher");
  Require(c.input(1).rank() <= 1, "shift must be a scalar or a 1-D vector, but is ", c.input(1));
  Require(c.input(2).rank() <= 1, "axis must be a scalar or a 1-D vector, but is ", c.input(2));
  Require(c.input(1).shape() == c.input(2).shape(),
          "shift and axis must have the same size, but have shapes ", c.input(1).shape(), " and ",
          c.input(2).shape());
  const Dims shifts = ReadIndices(c.input(1));
  const Dims axes = ReadIndices(c.input(2));
  Dims totals(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = NormalizeAxis(axes[i], x.rank());
    if (x.elements() > 0) totals[axis] = (totals[axis] + shifts[i] % x.dim(axis) + x.dim(axis)) % x.dim(axis);
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (totals[axis] == 0) continue;
    const int64_t rows = x.shape().Product(0, axis);
    const int64_t length = x.elements() / rows;
    const int64_t wrapped = length / x.dim(axis) * totals[axis];
    Tensor rolled(x.dtype(), x.shape());
    CopyRows(rows, length - wrapped, x, 0, length, rolled, wrapped, length);
    CopyRows(rows, wrapped, x, length - wrapped, length, rolled, 0, length);
    x = std::move(rolled);
  }
  c.SetOutput(0, std::move(x));
}

}  // namespace

void AddReorderOps(OpRegistry& ops) {
  ops.Add(
      "cheap Transpose(x: T, perm: Tperm) -> (y: T) where T: type, Tperm: type = int32",
      [](KernelContext& c) { c.SetOutput(0, TransposeInput(c)); }, shapes::Transpose);
  ops.Add("ConjugateTranspose(x: T, perm: Tperm) -> (y: T) where T: type, Tperm: type = int32",
          ConjugateTranspose, shapes::Transpose);
  ops.Add("InvertPermutation(x: T) -> (y: T) where T: type = int32 => {a}",
          [](KernelContext& c) { SetIndexVector(c, 0, Inverted(ReadIndexVector(c.input(0), "x"))); });
  ops.Add("Reverse(tensor: T, dims: bool) -> (output: T) where T: type => {a}", Reverse);
  ops.Add("ReverseV2(tensor: T, axis: Tidx) -> (output: T) where Tidx: type = int32, T: type => {a}",
          ReverseV2);
  ops.Add<ReverseSequence>(
      "ReverseSequence(input: T, seq_lengths: Tlen) -> (output: T) where seq_dim: int, batch_dim: int = 0, "
      "T: type, Tlen: type = int64 => {a}");
  ops.Add(
      "Roll(input: T, shift: Tshift, axis: Taxis) -> (output: T) where T: type, Tshift: type, Taxis: type "
      "=> {a}",
      Roll);
}

}  // namespace runnel
