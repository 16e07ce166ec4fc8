#include <algorithm>

#include "kernels/broadcast.h"
#include "ops/arguments.h"
#include "ops/array/reshape.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

void ShapesOfInputs(KernelContext& c) {
  for (int i = 0; i < c.num_inputs(); ++i) SetIndexVector(c, i, c.input(i).shape().dims());
}

void Size(KernelContext& c) {
  const int64_t size[] = {c.input(0).elements()};
  SetIndexOutput(c, 0, Shape(), size);
}

void Rank(KernelContext& c) { c.SetOutput(0, Tensor::Scalar<int32_t>(c.input(0).rank())); }

void ForwardAs(KernelContext& c, const Shape& shape) { c.SetOutput(0, c.TakeInput(0)).Reshape(shape); }

// Replaces the size -1. If the request has a zero, the zeros on both sides are left out of the count.
void InferSize(const Shape& input, Dims& dims, int64_t& unknown) {
  unknown = 1;
  Require(std::count(dims.begin(), dims.end(), -1) == 0, "Only one input size may be -1");
  const bool has_zero = Shape(dims).elements() == 0;
  int64_t known = 1;
  int64_t total = 1;
  for (const int64_t size : dims) known *= std::max<int64_t>(size, 1);
  for (const int64_t size : input) total *= has_zero ? std::max<int64_t>(size, 1) : size;
  Require(total % known == 0, "Input to reshape is a tensor with ", total,
          " values, but the requested shape requires a multiple of ", known);
  unknown = total / known;
}

void Reshape(KernelContext& c) { ForwardAs(c, RequestedShape(c.input(0).shape(), c.input(1))); }

void ExpandDims(KernelContext& c) {
  Shape shape = c.input(0).shape();
  shape.Insert(NormalizeAxis(c.input(1).ToInt(), shape.rank() + 1), 1);
  ForwardAs(c, shape);
}

class Squeeze : public Kernel {
 public:
  explicit Squeeze(const KernelSetup& setup) : axes_(setup.attrs.Ints("squeeze_dims")) {}

  void Run(KernelContext& c) const override {
    const Shape& input = c.input(0).shape();
    constexpr int64_t kDropped = -1;
    Dims dims(input.begin(), input.end());
    for (const int64_t given : axes_) {
      const int axis = NormalizeAxis(given, input.rank());
      Require(input[axis] == 1, "Can not squeeze dim[", axis, "], expected a dimension of 1, got ",
              input[axis]);
      dims[axis] = kDropped;
    }
    dims.erase(std::remove(dims.begin(), dims.end(), axes_.empty() ? 1 : kDropped), dims.end());
    ForwardAs(c, Shape(dims));
  }

 private:
  std::vector<int64_t> axes_;
};

class EnsureShape : public Kernel {
 public:
  explicit EnsureShape(const KernelSetup& setup) : expected_(setup.attrs.ShapeValue("shape")) {}

  void Run(KernelContext& c) const override {
    Require(expected_.Admits(c.input(0).shape()), "Shape of tensor ", c.input(0).shape(),
            " is not compatible with expected shape ", expected_);
    c.SetOutput(0, c.TakeInput(0));
  }

 private:
  PartialShape expected_;
};

void Bitcast(KernelContext& c) {
  const Tensor& x = c.input(0);
  const DType dtype = c.output_dtype(0);
  Require(IsPlain(x.dtype()) && IsPlain(dtype), "cannot bitcast ", x.dtype(), " to ", dtype);
  const auto from = static_cast<int64_t>(PlainSize(x.dtype()));
  const auto to = static_cast<int64_t>(PlainSize(dtype));
  Shape shape = x.shape();
  if (from > to) shape.Append(from / to);
  if (from < to) {
    Require(x.rank() > 0 && shape.back() == to / from, "Cannot bitcast from ", x, " to ", dtype,
            ": the last dimension must be ", to / from);
    shape.Erase(x.rank() - 1);
  }
  c.SetOutput(0, x.Bitcast(dtype, shape));
}

Shape ShapeInput(const KernelContext& c, int index) {
  return Shape(ReadIndexVector(c.input(index), "a shape"));
}

void BroadcastArgs(KernelContext& c) {
  SetIndexVector(c, 0, BroadcastShapes(ShapeInput(c, 0), ShapeInput(c, 1)).dims());
}

// The axes to sum over in each operand's gradient. Axes of size 1 are among them unless the shapes are equal.
void BroadcastGradientArgs(KernelContext& c) {
  const Shape shapes[] = {ShapeInput(c, 0), ShapeInput(c, 1)};
  const int rank = BroadcastShapes(shapes[0], shapes[1]).rank();
  for (int side = 0; side < 2; ++side) {
    const int missing = rank - shapes[side].rank();
    Dims axes;
    for (int axis = 0; axis < rank && shapes[0] != shapes[1]; ++axis) {
      if (axis < missing || shapes[side][axis - missing] == 1) axes.push_back(axis);
    }
    SetIndexVector(c, side, axes);
  }
}

void UnravelIndex(KernelContext& c) {
  const Tensor& flat = c.input(0);
  Require(flat.rank() <= 1, "The indices can only be scalar or vector, got ", flat.shape());
  const Shape shape = ShapeInput(c, 1);
  Require(shape.elements() > 0, "dims cannot contain a dim of zero, but they are ", shape);
  Dims rest = ReadIndices(flat);
  CheckIndices(rest, flat.shape(), shape.elements(), "indices");
  Dims coordinates(shape.rank() * rest.size());
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    for (size_t i = 0; i < rest.size(); ++i) {
      coordinates[axis * rest.size() + i] = rest[i] % shape[axis];
      rest[i] /= shape[axis];
    }
  }
  SetIndexOutput(c, 0, JoinShapes({shape.rank()}, flat.shape(), 0), coordinates);
}

}  // namespace

Shape RequestedShape(const Shape& input, const Tensor& sizes) {
  Require(sizes.rank() <= 1, "sizes input must be 1-D, not ", sizes.shape());
  Dims dims = ReadIndices(sizes);
  if (auto* const unknown = std::find(dims.begin(), dims.end(), -1); unknown != dims.end()) {
    InferSize(input, dims, *unknown);
  }
  Shape shape(dims);
  Require(shape.elements() == input.elements(), "Input to reshape is a tensor with ", input.elements(),
          " values, but the requested shape has ", shape.elements(), ": ", input, " cannot become ", shape);
  return shape;
}

void AddShapeOps(OpRegistry& ops) {
  ops.Add("reads_shape Shape(input: T) -> (output: out_type) where T: type, out_type: type = int32",
          ShapesOfInputs, shapes::ShapeOf);
  ops.Add(
      "reads_shape ShapeN(input: N * T) -> (output: N * out_type) where N: int, T: type, "
      "out_type: type = int32",
      ShapesOfInputs, shapes::ShapeOf);
  ops.Add("reads_shape Size(input: T) -> (output: out_type) where T: type, out_type: type = int32", Size,
          shapes::CountOf);
  ops.Add("reads_shape Rank(input: T) -> (output: int32) where T: type", Rank, shapes::CountOf);
  ops.Add("reshapes Reshape(tensor: T, shape: Tshape) -> (output: T) where T: type, Tshape: type = int32",
          Reshape, shapes::Reshape);
  ops.Add("reshapes ExpandDims(input: T, dim: Tdim) -> (output: T) where T: type, Tdim: type = int32",
          ExpandDims, shapes::ExpandDims);
  ops.Add<Squeeze>("reshapes Squeeze(input: T) -> (output: T) where T: type, squeeze_dims: list(int) = []",
                   shapes::Squeeze);
  ops.Add<EnsureShape>(
      "shares_input hides_state EnsureShape(input: T) -> (output: T) where shape: shape, T: type",
      shapes::EnsureShape);
  ops.Add("shares_input Bitcast(input: T) -> (output: type) where T: type, type: type", Bitcast,
          shapes::Bitcast);
  ops.Add("BroadcastArgs(s0: T, s1: T) -> (r0: T) where T: type = int32", BroadcastArgs,
          shapes::BroadcastArgs);
  ops.Add("BroadcastGradientArgs(s0: T, s1: T) -> (r0: T, r1: T) where T: type = int32 => {?}",
          BroadcastGradientArgs);
  ops.Add("UnravelIndex(indices: Tidx, dims: Tidx) -> (output: Tidx) where Tidx: type = int32 => {b a}",
          UnravelIndex);
}

}  // namespace runnel
