#include <algorithm>

#include "backends/hexagon/lowering/context.h"
#include "base/error.h"
#include "ops/array/slice.h"

namespace runnel {
namespace {

using Edge = Tables::Edge;
using Sizes = std::vector<int64_t>;

void Forward(const Lowering& c) {
  for (int port = 0; port < std::ssize(c.node.inputs); ++port) c.Set(port, c.In(port));
}

void EnsureShape(const Lowering& c) {
  Require(c.attrs.ShapeValue("shape").Admits(c.InShape(0)), "it wants ", c.attrs.ShapeValue("shape"),
          " but gets ", c.InShape(0));
  Forward(c);
}

void Assert(const Lowering& c) {
  const Tensor* condition = c.Known(0);
  if (condition == nullptr || !condition->scalar<bool>())
    throw Unimplemented("the device cannot check it; turn debug_stripper on to leave it out");
}

void Measure(const Lowering& c) {
  const Shape shape = c.InShape(0);
  const Sizes values = c.node.op == "Shape" ? Sizes(shape.begin(), shape.end())
                                            : Sizes{c.node.op == "Size" ? shape.elements() : shape.rank()};
  const bool is_wide = c.attrs.Has("out_type") && c.attrs.Type("out_type") == DType::kInt64;
  c.Set(is_wide ? c.Constant("value", Tensor::Vector(values)) : c.IntsConstant("value", values));
}

void Concat(const Lowering& c) {
  const int axis_input = c.node.op == "ConcatV2" ? std::ssize(c.node.inputs) - 1 : 0;
  std::vector<Edge> inputs{c.AxisConstant(c.Int(axis_input), c.OutShape().rank())};
  for (int index = 0; index < std::ssize(c.node.inputs); ++index) {
    if (index != axis_input) inputs.push_back(c.In(index));
  }
  c.SetAll(c.tables.Add(c.node.name, c.node.op == "QuantizedConcat" ? "QuantizedConcat" : "Concat", inputs));
}

void Pack(const Lowering& c) {
  Shape part = c.OutShape();
  const int axis = NormalizeAxis(c.attrs.Int("axis"), part.rank());
  part.Set(axis, 1);
  std::vector<Edge> inputs{c.AxisConstant(axis, part.rank())};
  for (const Edge input : c.Inputs()) inputs.push_back(c.Reshape(input, part));
  c.Set(c.Add("Concat", inputs));
}

void Split(const Lowering& c) {
  const bool unpacks = c.node.op == "Unpack";
  const int input = c.node.op == "Split" ? 1 : 0;
  Shape part = c.InShape(input);
  const int axis = NormalizeAxis(unpacks ? c.attrs.Int("axis") : c.Int(input == 1 ? 0 : 2), part.rank());
  Sizes begin(part.rank());
  for (int port = 0; port < c.attrs.Int(unpacks ? "num" : "num_split"); ++port) {
    part.Set(axis, unpacks ? 1 : c.OutShape(port)[axis]);
    c.Set(port, c.Reshape(c.Slice(c.In(input), begin, part), c.OutShape(port)));
    begin[axis] += part[axis];
  }
  Require(begin[axis] == c.InShape(input)[axis], "its parts do not add up to ", c.InShape(input));
}

Sizes Coordinates(const Shape& shape, int64_t element) {
  Sizes coordinates(shape.rank());
  for (int axis = shape.rank(); axis-- > 0; element /= shape[axis]) coordinates[axis] = element % shape[axis];
  return coordinates;
}

// The tables have no masks, so they are worked into plain bounds and a reshape.
void StridedSlice(const Lowering& c) {
  const Shape whole = c.InShape(0);
  const auto vector = [&](int input) { return Tensor::Vector(c.Ints(input)); };
  const Region region = StridedSliceMasks(c.attrs).Resolve(whole, vector(1), vector(2), vector(3));
  if (region.shape.elements() == 0)
    return c.Set(c.Constant("empty", Tensor(c.attrs.Type("T"), region.shape)));
  const Sizes begin = Coordinates(whole, region.layout.offset);
  Sizes counts(whole.rank(), 1);
  Sizes steps(whole.rank(), 1);
  for (int result_axis = 0; result_axis < region.shape.rank(); ++result_axis) {
    if (region.shape[result_axis] == 1) continue;
    const Sizes next = Coordinates(whole, region.layout.offset + region.layout.strides[result_axis]);
    const auto axis = std::mismatch(begin.begin(), begin.end(), next.begin()).first - begin.begin();
    counts.at(axis) = region.shape[result_axis];
    steps[axis] = next[axis] - begin[axis];
  }
  if (std::ranges::count(steps, 1) == whole.rank())
    return c.Set(c.Reshape(c.Slice(c.In(0), begin, Shape(counts)), region.shape));
  Sizes end(whole.rank());
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const int64_t past = begin[axis] + (counts[axis] - 1) * steps[axis] + (steps[axis] > 0 ? 1 : -1);
    end[axis] = past < 0 ? -whole[axis] - 1 : past;
  }
  const Edge slice = c.Add("StridedSlice", {c.In(0), c.IntsConstant("begin", begin),
                                            c.IntsConstant("end", end), c.IntsConstant("strides", steps)});
  c.Set(c.Reshape(slice, region.shape));
}

void Pad(const Lowering& c) {
  if (c.node.op == "Pad") return c.Set(c.Pad(c.In(0), c.Ints(1)));
  if (c.Known(2) == nullptr) throw Unimplemented("the value that it pads with is not a constant");
  c.Set(c.Pad(c.In(0), c.Ints(1), c.Known(2)));
}

void MirrorPad(const Lowering& c) {
  const Edge mode = c.IntsConstant("mode", {c.attrs.Choice("mode", {"REFLECT", "SYMMETRIC"})});
  c.Set(c.Add("MirrorPad", {c.In(0), c.IntsConstant("paddings", c.Ints(1)), mode}));
}

void Gather(const Lowering& c) {
  const bool is_v2 = c.node.op == "GatherV2";
  if (is_v2 && c.attrs.Int("batch_dims") != 0)
    throw Unimplemented("the device does not gather with batch_dims");
  const Edge axis = c.AxisConstant(is_v2 ? c.Int(2) : 0, c.InShape(0).rank());
  c.Set(c.Reshape(c.Add("GatherV2", {c.In(0), c.In(1), axis}), c.OutShape()));
}

// As a gather along each axis that grows.
void Repeat(const Lowering& c) {
  const Shape from = PaddedToFour(c.InShape(0));
  const Shape to = PaddedToFour(c.OutShape());
  if (to.elements() == 0) return c.Set(c.Constant("empty", Tensor(c.attrs.Type("T"), to)));
  CheckTensorSize(DType::kInt32, to);
  Edge result = c.In(0);
  for (int axis = 0; axis < 4; ++axis) {
    if (from[axis] == to[axis]) continue;
    Require(from[axis] == 1 || (c.node.op == "Tile" && from[axis] > 0), "cannot broadcast ", from, " to ",
            to);
    Sizes sources(to[axis]);
    for (int64_t i = 0; i < to[axis]; ++i) sources[i] = i % from[axis];
    result = c.Add("GatherV2", {result, c.IntsConstant("sources", sources), c.AxisConstant(axis, 4)});
  }
  c.Set(result);
}

// The block's height and width, and the four pairs of amounts, of an op that has one or two spatial axes.
struct Blocks {
  explicit Blocks(const Lowering& c) : size(c.Ints(1)), amounts(c.Ints(2)) {
    const Shape shape = c.InShape(0);
    if (size.empty() || size.size() > 2 || shape.rank() != std::ssize(size) + 2 ||
        amounts.size() != 2 * size.size())
      throw Unimplemented("the device moves blocks only of sequences and images");
    size.insert(size.begin(), 2 - size.size(), 1);
    amounts.insert(amounts.begin(), 6 - amounts.size(), 0);
    amounts.resize(8);
  }

  static Shape AsImage(Shape shape) {
    if (shape.rank() == 3) shape.Insert(1, 1);
    return shape;
  }

  Sizes size;
  Sizes amounts;
};

// This and its inverse are how older graphs dilate a convolution.
void SpaceToBatch(const Lowering& c) {
  const Blocks blocks(c);
  const Shape from = Blocks::AsImage(c.InShape(0));
  const Shape to = Blocks::AsImage(c.OutShape());
  Edge x = c.Pad(c.Reshape(c.In(0), from), blocks.amounts);
  x = c.Transpose(c.Reshape(x, {from[0] * to[1], blocks.size[0], to[2] * blocks.size[1] * to[3]}), {1, 0, 2});
  x = c.Transpose(c.Reshape(x, {blocks.size[0], from[0] * to[1] * to[2], blocks.size[1], to[3]}),
                  {0, 2, 1, 3});
  c.Set(c.Reshape(x, c.OutShape()));
}

void BatchToSpace(const Lowering& c) {
  const Blocks blocks(c);
  const Shape from = Blocks::AsImage(c.InShape(0));
  const Shape to = Blocks::AsImage(c.OutShape());
  Edge x = c.Transpose(c.Reshape(c.In(0), {blocks.size[0], blocks.size[1], to[0] * from[1] * from[2], to[3]}),
                       {0, 2, 1, 3});
  x = c.Transpose(c.Reshape(x, {blocks.size[0], to[0] * from[1], from[2] * blocks.size[1] * to[3]}),
                  {1, 0, 2});
  x = c.Reshape(x, {to[0], from[1] * blocks.size[0], from[2] * blocks.size[1], to[3]});
  c.Set(c.Reshape(c.Slice(x, {0, blocks.amounts[2], blocks.amounts[4], 0}, to), c.OutShape()));
}

}  // namespace

void AddMovementLowerings(LoweringTable& table) {
  // A constant goes into the tables when something reads it.
  table.Add("Const NoOp", [](const Lowering&) {});
  table.Add("Identity IdentityN Snapshot StopGradient PreventGradient PlaceholderWithDefault", Forward);
  table.Add("EnsureShape", EnsureShape);
  table.Add("Assert", Assert);
  table.Add("Shape Size Rank", Measure);
  table.Add("Reshape Squeeze ExpandDims", [](const Lowering& c) { c.Set(c.Reshape(c.In(0), c.OutShape())); });
  table.Add("QuantizedReshape", [](const Lowering& c) { c.SetAll(c.Add(c.node.op, c.Inputs())); });
  table.Add("Transpose", [](const Lowering& c) { c.Set(c.Transpose(c.In(0), c.Ints(1))); });
  table.Add("Slice", [](const Lowering& c) { c.Set(c.Slice(c.In(0), c.Ints(1), c.OutShape())); });
  table.Add("Concat ConcatV2 QuantizedConcat", Concat);
  table.Add("Pack", Pack);
  table.Add("Split SplitV Unpack", Split);
  table.Add("StridedSlice", StridedSlice);
  table.Add("Pad PadV2", Pad);
  table.Add("MirrorPad", MirrorPad);
  table.Add("Gather GatherV2", Gather);
  table.Add("Tile BroadcastTo", Repeat);
  table.Add("SpaceToBatchND", SpaceToBatch);
  table.Add("BatchToSpaceND", BatchToSpace);
}

}  // namespace runnel
