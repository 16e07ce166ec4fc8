#include "ops/array/pad.h"

#include <numeric>

#include "kernels/reduce.h"
#include "kernels/scatter.h"
#include "ops/arguments.h"
#include "ops/array/slice.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// Copies `x` into the middle of a new tensor, and calls fill(result, margin, axis, is_before) for each
// margin. They come from the last axis to the first, and each spans the margins of those before it.
template <class Fill>
Tensor WithMargins(const Tensor& x, const Margins& margins, const Fill& fill) {
  const Shape shape = margins.Around(x.shape());
  if (shape == x.shape()) return x;
  Tensor result(x.dtype(), shape);
  Dims begin = margins.before;
  Dims sizes(x.shape().begin(), x.shape().end());
  WriteRegion(x, BoxIn(shape, begin, sizes), result);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    for (const bool is_before : {false, true}) {
      sizes[axis] = is_before ? margins.before[axis] : margins.after[axis];
      begin[axis] = is_before ? 0 : shape[axis] - sizes[axis];
      if (sizes[axis] > 0) fill(result, BoxIn(shape, begin, sizes), axis, is_before);
    }
    sizes[axis] = shape[axis];
  }
  return result;
}

void Pad(KernelContext& c) {
  const Tensor& x = c.input(0);
  const Tensor value =
      c.num_inputs() > 2 ? WithRank(c.input(2), 0, "constant_values") : Tensor::Zeros(x.dtype(), Shape());
  c.SetOutput(0, Padded(x, Margins(c.input(1), x.rank()), value));
}

class MirrorPad : public Kernel {
 public:
  explicit MirrorPad(const KernelSetup& setup)
      : skipped_(setup.attrs.Choice("mode", {"SYMMETRIC", "REFLECT"})) {}

  void Run(KernelContext& c) const override {
    c.SetOutput(0, Mirrored(c.input(0), Margins(c.input(1), c.input(0).rank()), skipped_));
  }

 protected:
  // Whether the edge itself is left out of its reflection.
  int64_t skipped_;
};

// Padding the positions shows where each element of the gradient came from.
class MirrorPadGrad : public MirrorPad {
 public:
  explicit MirrorPadGrad(const KernelSetup& setup)
      : MirrorPad(setup), add_(FindReducer(Reduction::kSum, setup.output_types[0].dtype).combine) {}

  void Run(KernelContext& c) const override {
    const Tensor& gradient = c.input(0);
    const Margins margins(c.input(1), gradient.rank());
    Tensor positions(DType::kInt64, margins.Within(gradient.shape()));
    std::iota(positions.mutable_span<int64_t>().begin(), positions.mutable_span<int64_t>().end(), 0);
    const Tensor origins = Mirrored(positions, margins, skipped_);
    ScatterRows(add_, gradient, {}, origins.span<int64_t>(), 1,
                c.SetOutput(0, Tensor::Zeros(gradient.dtype(), positions.shape())));
  }

 private:
  BinaryLoop add_;
};

}  // namespace

Margins::Margins(const Tensor& pairs, int rank) {
  Require(pairs.shape() == Shape{rank, 2},
          "paddings and crops must be a matrix with 2 columns. The first dimension of paddings must be the "
          "rank of inputs, ",
          rank, ", but the shape is ", pairs.shape());
  const Dims values = ReadIndices(pairs);
  for (size_t i = 0; i < values.size(); ++i) {
    Require(values[i] >= 0, "Paddings must be non-negative, and so must crops, but they are ", values);
    (i % 2 == 0 ? before : after).push_back(values[i]);
  }
}

Shape Margins::Around(const Shape& inner) const {
  Dims dims(inner.begin(), inner.end());
  for (int axis = 0; axis < inner.rank(); ++axis) {
    for (const int64_t margin : {before[axis], after[axis]}) {
      Require(!__builtin_add_overflow(dims[axis], margin, &dims[axis]), "the padded size would overflow");
    }
  }
  return Shape(dims);
}

Shape Margins::Within(const Shape& outer) const {
  Dims dims(outer.begin(), outer.end());
  for (int axis = 0; axis < outer.rank(); ++axis) {
    Require(before[axis] <= dims[axis] - after[axis], "margins of ", before[axis], " and ", after[axis],
            " exceed dimension ", axis, " of shape ", outer);
    dims[axis] -= before[axis] + after[axis];
  }
  return Shape(dims);
}

Tensor Padded(const Tensor& x, const Margins& margins, const Tensor& value) {
  return WithMargins(x, margins, [&](Tensor& result, const Region& margin, int /*axis*/, bool /*is_before*/) {
    WriteRegion(value, margin, result);
  });
}

Tensor Mirrored(const Tensor& x, const Margins& margins, int64_t skipped) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t widest = std::max(margins.before[axis], margins.after[axis]);
    Require(widest == 0 || widest <= x.dim(axis) - skipped, "paddings must be ",
            skipped == 0 ? "no greater" : "less", " than the dimension size: ", widest, " against ",
            x.dim(axis));
  }
  return WithMargins(x, margins, [&](Tensor& result, const Region& margin, int axis, bool is_before) {
    Layout source = margin.layout;
    const int64_t distance = is_before ? 2 * margin.shape[axis] - 1 + skipped : -1 - skipped;
    source.offset += distance * source.strides[axis];
    source.strides[axis] = -source.strides[axis];
    CopyStrided(margin.shape.dims(), result, source, result, margin.layout);
  });
}

void AddPadOps(OpRegistry& ops) {
  ops.Add("cheap Pad(input: T, paddings: Tpaddings) -> (output: T) where T: type, Tpaddings: type = int32",
          Pad, shapes::Pad);
  ops.Add(
      "PadV2(input: T, paddings: Tpaddings, constant_values: T) -> (output: T) "
      "where T: type, Tpaddings: type = int32",
      Pad, shapes::Pad);
  ops.Add<MirrorPad>(
      "MirrorPad(input: T, paddings: Tpaddings) -> (output: T) where T: type, Tpaddings: type = int32, "
      "mode: string",
      shapes::Pad);
  ops.Add<MirrorPadGrad>(
      "MirrorPadGrad(input: T, paddings: Tpaddings) -> (output: T) where T: type, Tpaddings: type = int32, "
      "mode: string",
      shapes::Pad);
}

}  // namespace runnel
