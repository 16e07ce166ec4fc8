#include "ops/array/slice.h"

#include <algorithm>

#include "kernels/broadcast.h"
#include "ops/arguments.h"
#include "ops/array/writable.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

bool HasBit(int64_t mask, size_t bit) { return bit < 64 && (mask >> bit & 1) != 0; }

void Slice(KernelContext& c) {
  const Tensor& x = c.input(0);
  const Dims begin = ReadIndices(c.input(1));
  Dims sizes = ReadIndices(c.input(2));
  Require(c.input(1).shape() == Shape{x.rank()} && c.input(2).shape() == Shape{x.rank()},
          "Expected begin and size arguments to be 1-D tensors of size ", x.rank(), ", but got ", begin,
          " and ", sizes);
  for (int axis = 0; axis < x.rank(); ++axis) {
    Require(begin[axis] >= 0 && begin[axis] <= x.dim(axis), "Expected begin[", axis, "] in [0, ", x.dim(axis),
            "], but got ", begin[axis]);
    const int64_t room = x.dim(axis) - begin[axis];
    if (sizes[axis] == -1) sizes[axis] = room;
    Require(sizes[axis] >= 0 && sizes[axis] <= room, "Expected size[", axis, "] in [0, ", room, "], but got ",
            sizes[axis]);
  }
  c.SetOutput(0, ReadRegion(x, BoxIn(x.shape(), begin, sizes)));
}

// In all three ops, inputs 1 to 3 are begin, end and strides.
class StridedKernel : public Kernel {
 public:
  explicit StridedKernel(const KernelSetup& setup) : masks_(setup.attrs) {}

 protected:
  Region RegionOf(const Shape& whole, const KernelContext& c) const {
    return masks_.Resolve(whole, c.input(1), c.input(2), c.input(3));
  }

 private:
  StridedSliceMasks masks_;
};

class StridedSlice : public StridedKernel {
 public:
  using StridedKernel::StridedKernel;

  void Run(KernelContext& c) const override {
    c.SetOutput(0, ReadRegion(c.input(0), RegionOf(c.input(0).shape(), c)));
  }
};

class StridedSliceGrad : public StridedKernel {
 public:
  using StridedKernel::StridedKernel;

  void Run(KernelContext& c) const override {
    const Shape whole = WithRank(c.input(0), 1, "shape").ToShape();
    const Region region = RegionOf(whole, c);
    const Tensor& dy = c.input(4);
    Require(dy.shape() == region.shape, "shape of dy was ", dy.shape(), " instead of ", region.shape);
    WriteRegion(dy, region, c.SetOutput(0, Tensor::Zeros(dy.dtype(), whole)));
  }
};

class TensorStridedSliceUpdate : public StridedKernel {
 public:
  using StridedKernel::StridedKernel;

  void Run(KernelContext& c) const override {
    const Region region = RegionOf(c.input(0).shape(), c);
    WriteRegion(c.input(4), region, WritableCopy(c, 0, 0));
  }
};

}  // namespace

Region BoxIn(const Shape& whole, std::span<const int64_t> begin, std::span<const int64_t> sizes) {
  Region region{Shape(sizes), DenseLayout(whole.dims())};
  for (int axis = 0; axis < whole.rank(); ++axis) {
    region.layout.offset += begin[axis] * region.layout.strides[axis];
  }
  return region;
}

Tensor ReadRegion(const Tensor& x, const Region& region) {
  bool is_one_run = region.shape.elements() > 0;
  int64_t run = 1;
  for (int axis = region.shape.rank() - 1; axis >= 0; --axis) {
    is_one_run &= region.shape[axis] == 1 || region.layout.strides[axis] == run;
    run *= region.shape[axis];
  }
  return is_one_run ? x.View(region.layout.offset, region.shape)
                    : ReadStrided(region.shape, x, region.layout);
}

Tensor Broadcasted(const Tensor& x, const Shape& shape) {
  return ReadRegion(x, {shape, {0, BroadcastStrides(x.shape(), shape)}});
}

void WriteRegion(const Tensor& value, const Region& region, Tensor& to) {
  Shape shape = value.shape();
  while (shape.rank() > region.shape.rank() && shape[0] == 1) shape.Erase(0);
  Require(TryBroadcastShapes(shape, region.shape) == region.shape, "Cannot broadcast input shape ",
          value.shape(), " into final shape ", region.shape);
  CopyStrided(region.shape.dims(), value, {0, BroadcastStrides(shape, region.shape)}, to, region.layout);
}

StridedSliceMasks::StridedSliceMasks(const Attrs& attrs)
    : begin_(attrs.Int("begin_mask")),
      end_(attrs.Int("end_mask")),
      ellipsis_(attrs.Int("ellipsis_mask")),
      new_axis_(attrs.Int("new_axis_mask") & ~ellipsis_),
      shrink_axis_(attrs.Int("shrink_axis_mask")) {
  Require((ellipsis_ & (ellipsis_ - 1)) == 0, "Multiple ellipses in slice spec not allowed");
}

Region StridedSliceMasks::Resolve(const Shape& whole, const Tensor& begin, const Tensor& end,
                                  const Tensor& strides) const {
  Require(begin.rank() == 1 && begin.shape() == end.shape() && begin.shape() == strides.shape(),
          "Expected begin, end, and strides to be 1D equal size tensors, but got shapes ", begin.shape(),
          ", ", end.shape(), ", and ", strides.shape());
  const Dims firsts = ReadIndices(begin);
  const Dims lasts = ReadIndices(end);
  const Dims steps = ReadIndices(strides);
  int named_axes = 0;
  for (size_t i = 0; i < steps.size(); ++i) named_axes += HasBit(ellipsis_ | new_axis_, i) ? 0 : 1;
  Require(named_axes <= whole.rank(), "Index out of range: the slice names ", named_axes,
          " dimensions, but the input has shape ", whole);

  const Dims dense = RowMajorStrides(whole.dims());
  Dims dims;
  Layout layout;
  const auto add_axis = [&](int64_t size, int64_t stride) {
    dims.push_back(size);
    layout.strides.push_back(stride);
  };
  int axis = 0;
  const auto keep_axes = [&](int count) {
    for (; count > 0; --count, ++axis) add_axis(whole[axis], dense[axis]);
  };
  for (size_t i = 0; i < steps.size(); ++i) {
    if (HasBit(ellipsis_, i)) {
      keep_axes(whole.rank() - named_axes);
      continue;
    }
    if (HasBit(new_axis_, i)) {
      add_axis(1, 0);
      continue;
    }
    const int64_t size = whole[axis];
    const int64_t step = steps[i];
    Require(step != 0, "strides[", i, "] must be non-zero");
    int64_t first = firsts[i] < 0 ? firsts[i] + size : firsts[i];
    if (HasBit(shrink_axis_, i)) {
      Require(step > 0, "only stride 1 allowed on non-range indexing");
      Require(first >= 0 && first < size, "slice index ", firsts[i], " of dimension ", axis,
              " out of bounds, in shape ", whole);
    } else {
      // Going backwards, the positions run from size - 1 to the -1 that stands before the first.
      const int64_t low = step > 0 ? 0 : -1;
      const int64_t high = size + low;
      first = HasBit(begin_, i) ? (step > 0 ? low : high) : std::clamp(first, low, high);
      const int64_t last = HasBit(end_, i) ? (step > 0 ? high : low)
                                           : std::clamp(lasts[i] < 0 ? lasts[i] + size : lasts[i], low, high);
      const bool is_empty = step > 0 ? last <= first : last >= first;
      add_axis(is_empty ? 0 : (last - first - (step > 0 ? 1 : -1)) / step + 1, step * dense[axis]);
    }
    layout.offset += first * dense[axis++];
  }
  keep_axes(whole.rank() - axis);
  return {Shape(dims), std::move(layout)};
}

#define RUNNEL_STRIDED(name, first, last)                                              \
  name "(" first ", begin: Index, end: Index, strides: Index" last                     \
       ") -> (output: T) where T: type, "                                              \
       "Index: type, begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, " \
       "new_axis_mask: int = 0, shrink_axis_mask: int = 0"

void AddSliceOps(OpRegistry& ops) {
  ops.Add("Slice(input: T, begin: Index, size: Index) -> (output: T) where T: type, Index: type", Slice,
          shapes::Slice);
  ops.Add<StridedSlice>(RUNNEL_STRIDED("StridedSlice", "input: T", ""), shapes::StridedSlice);
  ops.Add<StridedSliceGrad>(RUNNEL_STRIDED("StridedSliceGrad", "shape: Index", ", dy: T") " => {*a}");
  ops.Add<TensorStridedSliceUpdate>(
      RUNNEL_STRIDED("TensorStridedSliceUpdate", "input: T", ", value: T") " => {a}");
}

}  // namespace runnel
