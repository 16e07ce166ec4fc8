// Slices at computed positions, and padding.

#include "ops/xla/slices.h"

#include <algorithm>

#include "graph/shapes/rule.h"
#include "kernels/broadcast.h"
#include "ops/arguments.h"
#include "ops/array/slice.h"
#include "ops/array/writable.h"
#include "runtime/registry.h"

namespace runnel::xla {
namespace {

// The box is moved until it lies within `whole`.
Region ClampedBox(const Shape& whole, const Tensor& start, const Shape& sizes) {
  Axes begin = ReadStarts(WithRank(start, 1, "the start indices"));
  Require(std::ssize(begin) == whole.rank() && sizes.rank() == whole.rank(), "a slice of ", whole,
          " needs a start and a size for each axis, but they are ", begin, " and ", sizes);
  for (int axis = 0; axis < whole.rank(); ++axis) {
    Require(sizes[axis] <= whole[axis], "a slice of shape ", sizes, " does not fit in ", whole);
    begin[axis] = std::clamp<int64_t>(begin[axis], 0, whole[axis] - sizes[axis]);
  }
  return BoxIn(whole, begin, sizes.dims());
}

void DynamicSlice(KernelContext& c) {
  c.SetOutput(0, ReadRegion(c.input(0), ClampedBox(c.input(0).shape(), c.input(1), c.input(2).ToShape())));
}

void DynamicUpdateSlice(KernelContext& c) {
  const Region box = ClampedBox(c.input(0).shape(), c.input(2), c.input(1).shape());
  WriteRegion(c.input(1), box, WritableCopy(c, 0, 0));
}

// DynamicUpdateSlice(input, BroadcastTo(update, shape), [index, 0, ...]), which is how a scan keeps each
// turn's result.
void SetRow(KernelContext& c) {
  const Shape whole = WithRankAtLeast(c.input(0), 1, "input").shape();
  const Tensor& update = c.input(1);
  const Shape shape = c.input(2).ToShape();
  const int64_t index = ReadScalarIndex(c.input(3), "index");
  if (whole[0] > 0 && update.shape() == whole.Sub(1, whole.rank()) && shape == JoinShapes({1}, whole, 1)) {
    const int64_t first = std::clamp<int64_t>(index, 0, whole[0] - 1) * update.elements();
    return CopyElements(update, 0, WritableCopy(c, 0, 0), first, update.elements());
  }
  Require(TryBroadcastShapes(update.shape(), shape) == shape, "a tensor of shape ", update.shape(),
          " does not broadcast to ", shape);
  Axes start(whole.rank());
  start[0] = index;
  const Region box = ClampedBox(whole, Tensor::Vector(start), shape);
  WriteRegion(Broadcasted(update, shape), box, WritableCopy(c, 0, 0));
}

void Pad(KernelContext& c) {
  const Padding padding{c.input(2).ToInts(), c.input(3).ToInts(), c.input(4).ToInts()};
  c.SetOutput(0, padding.Apply(c.input(0), c.input(1)));
}

void PadShape(ShapeContext& c) {
  ApplyFormula("{?a}", c);
  const Padding padding{c.Ints(2), c.Ints(3), c.Ints(4)};
  Sizes sizes = c.Dims(0);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const Padding one{{padding.low.at(axis)}, {padding.high.at(axis)}, {padding.interior.at(axis)}};
    if (one.low[0] != 0 || one.high[0] != 0 || one.interior[0] != 0)
      sizes[axis] = sizes[axis] < 0 ? kUnknown : one.Around({sizes[axis]})[0];
  }
  c.Set(0, sizes);
}

// The operand of lower rank gets axes of size 1, so that broadcasting lines the two up.
void BroadcastHelper(KernelContext& c) {
  const Axes axes = c.input(2).ToInts();
  const int lower = c.input(0).rank() < c.input(1).rank() ? 0 : 1;
  Tensor lifted = c.input(lower);
  const int rank = c.input(1 - lower).rank();
  if (axes.empty()) {
    Require(lifted.rank() == 0 || lifted.rank() == rank,
            "If broadcast_dims is empty, both arguments must have equal rank");
  } else {
    Require(std::ssize(axes) == lifted.rank() && std::ranges::is_sorted(axes),
            "broadcast_dims must be sorted and have size equal to the smaller argument rank, but it is ",
            axes);
    Shape shape = lifted.shape();
    for (const int64_t axis : OtherAxes(rank, axes)) shape.Insert(static_cast<int>(axis), 1);
    lifted.Reshape(shape);
  }
  c.SetOutput(1 - lower, c.input(1 - lower));
  c.SetOutput(lower, std::move(lifted));
}

void SetDimensionSize(KernelContext& c) {
  const Tensor& x = c.input(0);
  const int axis = NormalizeAxis(c.input(1).ToInt(), x.rank());
  Shape sizes = x.shape();
  sizes.Set(axis, c.input(2).ToInt());
  c.SetOutput(0, ReadRegion(x, ClampedBox(x.shape(), Tensor::Zeros(DType::kInt64, {x.rank()}), sizes)));
}

}  // namespace

Axes ReadStarts(const Tensor& indices) {
  if (indices.dtype() != DType::kUInt64) return indices.ToInts();
  Axes starts;
  for (const uint64_t index : indices.span<uint64_t>())
    starts.push_back(static_cast<int64_t>(std::min<uint64_t>(index, INT64_MAX)));
  return starts;
}

Padding Padding::Of(const Tensor& pairs, const Axes& dilations) {
  const Axes margins = pairs.ToInts();
  Require(margins.size() == 2 * dilations.size(), "padding must have ", dilations.size(),
          " pairs, but it is ", pairs);
  Padding padding;
  for (size_t axis = 0; axis < dilations.size(); ++axis) {
    Require(dilations[axis] > 0, "dilations must be positive, but they are ", dilations);
    padding.low.push_back(margins[2 * axis]);
    padding.high.push_back(margins[2 * axis + 1]);
    padding.interior.push_back(dilations[axis] - 1);
  }
  return padding;
}

Shape Padding::Around(const Shape& shape) const {
  const size_t rank = shape.rank();
  Require(low.size() == rank && high.size() == rank && interior.size() == rank,
          "the padding must have an entry for each axis of ", shape);
  Shape padded;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const auto fits = [](int64_t amount) { return amount >= INT32_MIN && amount <= INT32_MAX; };
    Require(interior[axis] >= 0 && fits(interior[axis]) && fits(low[axis]) && fits(high[axis]),
            "padding must fit in 32 bits, and interior padding must not be negative, but they are ", low,
            ", ", high, " and ", interior);
    const int64_t gaps = Shape{std::max<int64_t>(shape[axis] - 1, 0), interior[axis]}.elements();
    padded.Append(low[axis] + shape[axis] + gaps + high[axis]);
  }
  return padded;
}

Tensor Padding::Apply(const Tensor& x, const Tensor& value) const {
  const Shape shape = Around(x.shape());
  WithRank(value, 0, "the padding value");
  if (shape == x.shape() && std::ranges::count(Joined(low, high), 0) == 2 * shape.rank()) return x;
  Tensor result(x.dtype(), shape);
  FillWith(value, result);
  Layout source = DenseLayout(x.shape().dims());
  Layout target = DenseLayout(shape.dims());
  Axes kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t step = interior[axis] + 1;
    const auto cropped = [&](int64_t margin) { return (std::max<int64_t>(-margin, 0) + step - 1) / step; };
    kept.push_back(x.dim(axis) - cropped(low[axis]) - cropped(high[axis]));
    if (kept.back() <= 0) return result;
    source.offset += cropped(low[axis]) * source.strides[axis];
    target.offset += (low[axis] + cropped(low[axis]) * step) * target.strides[axis];
    target.strides[axis] *= step;
  }
  CopyStrided(kept, x, source, result, target);
  return result;
}

void AddSliceOps(OpRegistry& ops) {
  ops.Add(
      "shares_input XlaDynamicSlice(input: T, start_indices: Tindices, size_indices: Tindices) -> (output: "
      "T) "
      "where T: type, Tindices: type => {*c}",
      DynamicSlice);
  ops.Add(
      "XlaDynamicUpdateSlice(input: T, update: T, indices: Tindices) -> (output: T) where T: type, Tindices: "
      "type => {a}",
      DynamicUpdateSlice);
  ops.Add(
      "_RunnelSetRow(input: T, update: T, shape: Tshape, index: Tindex) -> (output: T) where T: type, "
      "Tshape: type, Tindex: type => {a}",
      SetRow);
  ops.Add(
      "shares_input XlaPad(input: T, padding_value: T, padding_low: Tindices, padding_high: Tindices, "
      "padding_interior: Tindices) -> (output: T) where T: type, Tindices: type",
      Pad, PadShape);
  ops.Add(
      "shares_input XlaBroadcastHelper(lhs: T, rhs: T, broadcast_dims: Tindices) -> (lhs_output: T, "
      "rhs_output: T) "
      "where T: type, Tindices: type => {...}",
      BroadcastHelper);
  ops.Add(
      "shares_input XlaSetDynamicDimensionSize(input: T, dim_index: int32, size: int32) -> (output: T) where "
      "T: type => {?a}",
      SetDimensionSize);
}

}  // namespace runnel::xla
