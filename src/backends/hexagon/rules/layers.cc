#include <algorithm>

#include "backends/hexagon/rules/rules.h"
#include "base/error.h"
#include "kernels/broadcast.h"

namespace runnel::rules {
namespace {

using device::Kernel;

constexpr std::array<int64_t, 2> kUndilated{1, 1};

int LargerRank(int a, int b) {
  return std::min(a, b) >= 0 || std::max(a, b) == 4 ? std::max(a, b) : TableValue::kUnknownRank;
}

// The first input gives the result's shape.
void Adjust(RuleCall& c, device::Binary function) {
  c.Run(Kernel::kBinary, function);
  c.OutputLike(c.Floats(0));
  c.result().works_in_place = true;
}

void OutputReduced(RuleCall& c, DType dtype, uint32_t axis_mask) {
  const TableValue& x = c.In(0);
  const bool keeps_axes = c.node().padding == Tables::Padding::kKeepsAxes;
  Shape shape;
  for (int axis = 0; axis < 4; ++axis) {
    const bool is_reduced = (axis_mask >> axis & 1) != 0;
    if (!is_reduced || keeps_axes) shape.Append(is_reduced ? 1 : x.shape[axis]);
  }
  c.Output(dtype, PaddedToFour(shape), x.rank < 0 ? x.rank : x.rank - (4 - shape.rank()));
}

void Convolve(RuleCall& c, std::array<int64_t, 2> dilation) {
  const Shape& image = c.Floats(0).shape;
  const Shape& filter = c.Floats(1).shape;
  Require(
      filter[2] > 0 && image[3] > 0 && image[3] % filter[2] == 0 && filter[3] % (image[3] / filter[2]) == 0,
      "the filter ", filter, " does not fit the channels of ", image);
  c.Output(DType::kFloat,
           PlaceWindow(image, {filter[0], filter[1]}, c.Spatial(2), dilation, c.node().padding, filter[3],
                       c.Run(Kernel::kConvolution).window),
           4);
}

}  // namespace

void Unary(RuleCall& c, device::Unary function) {
  c.Takes(1);
  c.Run(Kernel::kUnary, function);
  c.OutputLike(c.Floats(0));
  c.result().works_in_place = true;
}

void Binary(RuleCall& c, device::Binary function) {
  c.Takes(2);
  c.Run(Kernel::kBinary, function);
  c.Output(DType::kFloat, BroadcastShapes(c.Floats(0).shape, c.Floats(1).shape),
           LargerRank(c.In(0).rank, c.In(1).rank));
  c.result().works_in_place = true;
}

void BiasAdd(RuleCall& c) {
  c.Takes(2);
  Require(c.Floats(1).shape == Shape{1, 1, 1, c.In(0).shape[3]}, "the bias ", c.In(1).shape,
          " does not fit the channels of ", c.In(0).shape);
  Adjust(c, device::Binary::kAdd);
}

void ReluX(RuleCall& c) {
  if (c.node().type == "Relu6" && c.count() == 1) c.SetOperand(1, Tensor::Scalar(6.0F));
  c.Takes(2);
  c.TakesScalars(1, 2);
  Adjust(c, device::Binary::kReluX);
}

void Cast(RuleCall& c) {
  c.Takes(1);
  const TableValue& x = c.In(0, {DType::kUInt8, DType::kBool, DType::kInt32, DType::kInt64});
  c.Run(Kernel::kCastToFloat);
  c.Output(DType::kFloat, x.shape, x.rank);
}

void Reduce(RuleCall& c, device::Fold fold) {
  c.Takes(2);
  const TableValue& x = c.Floats(0);
  const std::vector<int64_t> axes = c.Ints(1);
  uint32_t mask = 0;
  for (const int64_t axis : axes) mask |= 1U << RuleCall::Axis(axis, x);
  c.Run(Kernel::kReduce, fold).axis_mask = mask;
  OutputReduced(c, DType::kFloat, mask);
}

// A third input is a constant of the result's dtype.
void FindBest(RuleCall& c, device::Fold fold) {
  c.TakesBetween(2, 3);
  const int axis = RuleCall::Axis(c.Int(1), c.Floats(0));
  Require(c.In(0).shape[axis] > 0, "the axis that it searches is empty in ", c.In(0).shape);
  c.Run(Kernel::kFindBest, fold).axis = axis;
  OutputReduced(c, c.count() == 3 ? c.In(2, {DType::kInt64, DType::kInt32}).dtype : DType::kInt64,
                1U << axis);
}

void Softmax(RuleCall& c, device::Scale scale) {
  c.Takes(1);
  c.Run(Kernel::kSoftmax, scale);
  c.OutputLike(c.Floats(0));
}

void LocalResponse(RuleCall& c) {
  c.Takes(5);
  c.In(1, {DType::kInt32});
  Require(c.Int(1) >= 0, "its radius is negative");
  c.TakesScalars(2, 5);
  c.Run(Kernel::kLocalResponse);
  c.OutputLike(c.Floats(0));
}

void Convolution(RuleCall& c, bool is_dilated) {
  c.Takes(is_dilated ? 4 : 3);
  Convolve(c, is_dilated ? c.Spatial(3) : kUndilated);
}

void RegroupFilter(RuleCall& c) {
  const Shape filter = c.In(1).shape;
  Require(filter[2] == c.In(0).shape[3], "the filter ", filter, " does not fit the channels of ",
          c.In(0).shape);
  c.result().operands[1].shape = {filter[0], filter[1], 1, filter[2] * filter[3]};
}

void Depthwise(RuleCall& c) {
  c.TakesBetween(3, 4);
  RegroupFilter(c);
  Convolve(c, c.count() == 4 ? c.Spatial(3) : kUndilated);
}

void Deconvolution(RuleCall& c) {
  c.TakesBetween(4, 5);
  const Shape shape(c.Ints(0));
  const Shape& filter = c.Floats(1).shape;
  Require(shape.rank() == 4, "the result's sizes, ", shape, ", are not four");
  if (shape[3] != filter[2])
    throw Unimplemented("the filter ", filter, " does not have the channels of ", shape);
  const Shape forward =
      PlaceWindow(shape, {filter[0], filter[1]}, c.Spatial(3), c.count() == 5 ? c.Spatial(4) : kUndilated,
                  c.node().padding, filter[3], c.Run(Kernel::kDeconvolution).window);
  Require(forward == c.Floats(2).shape, "a convolution of ", shape, " gives ", forward, " and not ",
          c.In(2).shape);
  c.Output(DType::kFloat, shape, 4);
}

void MatMul(RuleCall& c) {
  c.Takes(2);
  const Shape& a = c.Floats(0).shape;
  const Shape& b = c.Floats(1).shape;
  Require(a[3] == b[2], "cannot multiply ", a, " by ", b);
  Shape shape = BroadcastShapes(a.Sub(0, 2), b.Sub(0, 2));
  shape.Append({a[2], b[3]});
  c.Run(Kernel::kMatMul);
  const bool is_plain = c.node().type == "MatMul" && shape[0] == 1 && shape[1] == 1;
  c.Output(DType::kFloat, shape, is_plain ? 2 : LargerRank(c.In(0).rank, c.In(1).rank));
}

void Pool(RuleCall& c, device::Fold fold) {
  c.Takes(3);
  const Shape& image = c.Floats(0).shape;
  c.Output(DType::kFloat,
           PlaceWindow(image, c.Spatial(1), c.Spatial(2), kUndilated, c.node().padding, image[3],
                       c.Run(Kernel::kPool, fold).window),
           4);
}

// After the size may come align_corners and half_pixel_centers.
void Resize(RuleCall& c, device::Sampling sampling) {
  c.TakesBetween(2, 4);
  const Shape& image = c.Floats(0).shape;
  const std::vector<int64_t> size = c.Ints(1);
  Require(size.size() == 2 && size[0] > 0 && size[1] > 0 && image[1] > 0 && image[2] > 0, "cannot resize ",
          image, " to ", size);
  c.Run(Kernel::kResize, sampling).corners = {c.count() > 2 && c.Int(2) != 0, c.count() > 3 && c.Int(3) != 0};
  c.Output(DType::kFloat, {image[0], size[0], size[1], image[3]}, 4);
}

}  // namespace runnel::rules
