#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/array/slice.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"
#include "tensor/handles.h"

namespace runnel {
namespace {

void Fill(KernelContext& c) {
  const Tensor& value = c.input(1);
  // Old graphs give a vector of one element.
  Require(value.rank() <= 1 && value.elements() == 1, "value must be a scalar, but has shape ",
          value.shape());
  FillWith(value, c.Allocate(0, c.input(0).ToShape()));
}

void ZerosLike(KernelContext& c) { c.SetOutput(0, ZerosLikeTensor(c.input(0))); }

void OnesLike(KernelContext& c) {
  FillWith(CastTo(c.output_dtype(0), Tensor::Scalar(1)), c.AllocateInPlace(0, c.input(0).shape(), {0}));
}

// Zeros even when they are not asked for, so that no earlier tensor shows through.
void Empty(KernelContext& c) { c.SetOutput(0, Tensor::Zeros(c.output_dtype(0), c.input(0).ToShape())); }

void BroadcastTo(KernelContext& c) {
  const Tensor& x = c.input(0);
  const Shape shape = WithRank(c.input(1), 1, "shape").ToShape();
  Require(TryBroadcastShapes(x.shape(), shape) == shape, "Unable to broadcast tensor of shape ", x.shape(),
          " to tensor of shape ", shape);
  c.SetOutput(0, Broadcasted(x, shape));
}

void Tile(KernelContext& c) {
  const Tensor& x = c.input(0);
  Require(c.input(1).rank() == 1, "Expected multiples to be 1-D, but got shape ", c.input(1).shape());
  const Dims multiples = ReadIndices(c.input(1));
  Require(c.input(1).dim(0) == x.rank(), "Expected multiples argument to be a vector of length ", x.rank(),
          " but got ", multiples);
  const Dims strides = RowMajorStrides(x.shape().dims());
  // Each axis becomes two: which copy, and where in it.
  Dims pairs;
  Dims dims;
  Layout source;
  for (int axis = 0; axis < x.rank(); ++axis) {
    Require(multiples[axis] >= 0, "Expected multiples[", axis, "] >= 0, but got ", multiples[axis]);
    dims.push_back(Shape{multiples[axis], x.dim(axis)}.elements());
    pairs.insert(pairs.end(), {multiples[axis], x.dim(axis)});
    source.strides.insert(source.strides.end(), {0, strides[axis]});
  }
  const Shape shape(dims);
  if (shape == x.shape()) {
    c.SetOutput(0, c.TakeInput(0));
    return;
  }
  CopyStrided(pairs, x, source, c.Allocate(0, shape), DenseLayout(pairs));
}

class OneHot : public Kernel {
 public:
  explicit OneHot(const KernelSetup& setup) : axis_(setup.attrs.Int("axis")) {}

  void Run(KernelContext& c) const override {
    Shape shape = c.input(0).shape();
    Require(axis_ >= -1 && axis_ <= shape.rank(), "Expected axis to be -1 or between [0, ", shape.rank() + 1,
            "), but it is ", axis_);
    const int axis = axis_ == -1 ? shape.rank() : static_cast<int>(axis_);
    const int64_t depth = ReadScalarIndex(c.input(1), "depth");
    Require(depth >= 0, "depth must be non-negative, got: ", depth);
    const Tensor& on = WithRank(c.input(2), 0, "on_value");
    const int64_t inner = shape.Product(axis, shape.rank());
    shape.Insert(axis, depth);
    Tensor& out = c.Allocate(0, shape);
    FillWith(WithRank(c.input(3), 0, "off_value"), out);
    int64_t i = 0;
    for (const int64_t index : ReadIndices(c.input(0))) {
      if (index >= 0 && index < depth)
        CopyElements(on, 0, out, (i / inner * depth + index) * inner + i % inner, 1);
      ++i;
    }
  }

 private:
  int64_t axis_;
};

}  // namespace

void AddFillOps(OpRegistry& ops) {
  ops.Add(
      "expands Fill(dims: index_type, value: T) -> (output: T) where T: type, index_type: type = int32 "
      "=> {*a}",
      Fill);
  ops.Add("elementwise ZerosLike(x: T) -> (y: T) where T: type", ZerosLike);
  ops.Add("elementwise OnesLike(x: T) -> (y: T) where T: type", OnesLike);
  ops.Add(
      "stateful transient Empty(shape: int32) -> (output: dtype) where dtype: type, init: bool = false "
      "=> {*a}",
      Empty);
  ops.Add(
      "expands BroadcastTo(input: T, shape: Tidx) -> (output: T) where T: type, Tidx: type = int32 => {*b}",
      BroadcastTo);
  ops.Add(
      "expands cheap Tile(input: T, multiples: Tmultiples) -> (output: T) where T: type, "
      "Tmultiples: type = int32",
      Tile, shapes::Tile);
  ops.Add<OneHot>(
      "OneHot(indices: TI, depth: int32, on_value: T, off_value: T) -> (output: T) where axis: int = -1, "
      "T: type, TI: type = int64",
      shapes::OneHot);
}

}  // namespace runnel
