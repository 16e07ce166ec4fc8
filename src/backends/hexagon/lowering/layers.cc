#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/hexagon/lowering/context.h"
#include "base/error.h"

namespace runnel {
namespace {

using Edge = Tables::Edge;
using Padding = Tables::Padding;
using Sizes = std::vector<int64_t>;

// The device keeps the channels last, so an op that has them first gets a transpose on each side.
class ChannelOrder {
 public:
  explicit ChannelOrder(const Lowering& c)
      : c_(c),
        channels_first_(c.attrs.Has("data_format") && c.attrs.Choice("data_format", {"NHWC", "NCHW"}) == 1) {}

  Edge Image(int input) const {
    Require(c_.InShape(input).rank() == 4, "its input ", input, " is not an image");
    return channels_first_ ? c_.Transpose(c_.In(input), {0, 2, 3, 1}) : c_.In(input);
  }
  void Set(Edge image) const { c_.Set(channels_first_ ? c_.Transpose(image, {0, 3, 1, 2}) : image); }

  // `values` has `width` numbers for each axis.
  Sizes Reordered(Sizes values, int width = 1) const {
    Require(std::ssize(values) == 4 * width, values, " does not have ", width, " for each of four axes");
    if (channels_first_) std::rotate(values.begin() + width, values.begin() + 2 * width, values.end());
    return values;
  }
  Shape Attribute(std::string_view name) const { return Shape(Reordered(c_.attrs.Ints(name))); }

 private:
  const Lowering& c_;
  bool channels_first_;
};

constexpr int64_t kUndilated[] = {1, 1, 1, 1};

Shape Dilations(const Lowering& c, const ChannelOrder& layout) {
  return c.attrs.Has("dilations") ? layout.Attribute("dilations") : Shape(kUndilated);
}

bool IsExplicit(const Lowering& c) { return c.attrs.String("padding") == "EXPLICIT"; }
Padding PaddingOf(const Lowering& c) {
  return c.attrs.Choice("padding", {"VALID", "SAME", "EXPLICIT"}) == 1 ? Padding::kSame : Padding::kValid;
}
Sizes ExplicitPaddings(const Lowering& c, const ChannelOrder& layout) {
  return layout.Reordered(c.attrs.Ints("explicit_paddings"), 2);
}

// Keras pads a strided convolution by hand, mostly just as SAME would, and that costs a copy of the image.
bool PadsAsSame(const Lowering& c, Edge image, const Shape& filter, const Shape& strides,
                const Shape& dilations) {
  const Tables::Node* pad = c.tables.NodeOf(image);
  if (pad == nullptr || pad->type != "Pad") return false;
  const Shape& inner = c.tables.ValueOf(pad->inputs[0]).shape;
  Sizes same(8);
  for (int axis = 1; axis < 3 && strides[axis] > 0; ++axis) {
    const int64_t last_start = (inner[axis] - 1) / strides[axis] * strides[axis];
    const int64_t total =
        std::max<int64_t>(0, last_start + (filter[axis - 1] - 1) * dilations[axis] + 1 - inner[axis]);
    same[2 * axis] = total / 2;
    same[2 * axis + 1] = total - total / 2;
  }
  // Zeros that are really there would turn an infinite weight into NaN.
  const Tensor* weights = c.Known(1);
  return c.tables.ValueOf(pad->inputs[1]).constant.ToInts() == same && inner.elements() > 0 &&
         weights != nullptr && weights->dtype() == DType::kFloat &&
         std::ranges::all_of(weights->span<float>(), [](float w) { return std::isfinite(w); });
}

void Convolution(const Lowering& c) {
  const ChannelOrder layout(c);
  const Shape strides = layout.Attribute("strides");
  const Shape dilations = Dilations(c, layout);
  Require(c.InShape(1).rank() == 4, "its filter does not have four axes");
  Edge image = layout.Image(0);
  if (IsExplicit(c)) image = c.Pad(image, ExplicitPaddings(c, layout));
  Padding padding = PaddingOf(c);
  if (padding == Padding::kValid && PadsAsSame(c, image, c.InShape(1), strides, dilations)) {
    image = c.tables.NodeOf(image)->inputs[0];
    padding = Padding::kSame;
  }
  std::vector<Edge> inputs{image, c.In(1), c.tables.ShapeOnly(strides)};
  const bool is_dilated = dilations != Shape(kUndilated);
  if (is_dilated) inputs.push_back(c.tables.ShapeOnly(dilations));
  layout.Set(c.Add(is_dilated && c.node.op == "Conv2D" ? "DilatedConv2D" : c.node.op, inputs, padding));
}

void QuantizedConvolution(const Lowering& c) {
  const ChannelOrder layout(c);
  if (Dilations(c, layout) != Shape(kUndilated)) throw Unimplemented("the device does not dilate codes");
  std::vector<Edge> inputs = c.Inputs();
  inputs.push_back(c.tables.ShapeOnly(layout.Attribute("strides")));
  c.SetAll(c.Add(c.node.op, inputs, PaddingOf(c)));
}

// Explicit padding is cut off the result afterwards.
void Deconvolution(const Lowering& c) {
  const ChannelOrder layout(c);
  const Shape result = c.OutShape();
  const Sizes sizes = layout.Reordered({result.begin(), result.end()});
  const Sizes amounts = IsExplicit(c) ? ExplicitPaddings(c, layout) : Sizes(8);
  Sizes padded = sizes;
  Sizes begin;
  for (int axis = 0; axis < 4; ++axis)
    padded[axis] += begin.emplace_back(amounts[2 * axis]) + amounts[2 * axis + 1];
  std::vector<Edge> inputs{c.IntsConstant("sizes", padded), c.In(1), layout.Image(2),
                           c.tables.ShapeOnly(layout.Attribute("strides"))};
  if (const Shape dilations = Dilations(c, layout); dilations != Shape(kUndilated))
    inputs.push_back(c.tables.ShapeOnly(dilations));
  layout.Set(c.Slice(c.Add(c.node.op, inputs, PaddingOf(c)), begin, Shape(sizes)));
}

void Pool(const Lowering& c) {
  const ChannelOrder layout(c);
  const bool is_v2 = c.node.op == "MaxPoolV2";
  const Edge size =
      c.tables.ShapeOnly(is_v2 ? Shape(layout.Reordered(c.Ints(1))) : layout.Attribute("ksize"));
  const Edge strides =
      c.tables.ShapeOnly(is_v2 ? Shape(layout.Reordered(c.Ints(2))) : layout.Attribute("strides"));
  if (c.node.op.starts_with("Quantized"))
    return c.SetAll(c.Add(c.node.op, {c.In(0), c.In(1), c.In(2), size, strides}, PaddingOf(c)));
  Edge image = layout.Image(0);
  const Tensor lowest = Tensor::Scalar(std::numeric_limits<float>::lowest());
  if (IsExplicit(c)) image = c.Pad(image, ExplicitPaddings(c, layout), &lowest);
  layout.Set(c.Add(is_v2 ? "MaxPool" : c.node.op, {image, size, strides}, PaddingOf(c)));
}

// A vector that broadcasts along the channels of the first input.
Edge AlongChannels(const Lowering& c, Edge vector) {
  Shape shape{c.tables.ValueOf(vector).shape.elements()};
  const bool channels_first = c.attrs.Has("data_format") && c.attrs.String("data_format").starts_with("NC");
  const Shape image = c.InShape(0);
  Require(image.rank() >= 2 && shape[0] == (channels_first ? image[1] : image.back()), "a vector of ",
          shape[0], " does not fit the channels of ", image);
  for (int axis = 2; channels_first && axis < image.rank(); ++axis) shape.Append(1);
  return c.Reshape(vector, shape);
}

void SetWithBias(const Lowering& c, Edge x, Edge vector) {
  const Edge bias = AlongChannels(c, vector);
  const bool is_last = c.tables.ValueOf(bias).shape == Shape{1, 1, 1, c.InShape(0).back()};
  c.Set(c.Add(is_last ? "BiasAdd" : "Add", {x, bias}));
}

void BatchNorm(const Lowering& c) {
  if (c.attrs.Bool("is_training")) throw Unimplemented("the device normalises only with stored statistics");
  const float epsilon = c.attrs.Float("epsilon");
  const auto is_known = [&](int input) {
    return c.Known(input) != nullptr && c.Known(input)->dtype() == DType::kFloat &&
           c.InShape(input) == c.InShape(1);
  };
  if (!std::ranges::all_of(std::array{1, 2, 3, 4}, is_known)) {
    const Edge spread = c.Add("Add", {c.In(4), c.Constant("epsilon", Tensor::Scalar(epsilon))});
    const Edge scale = AlongChannels(c, c.Add("Mul", {c.Add("Rsqrt", {spread}), c.In(1)}));
    return SetWithBias(c, c.Add("Mul", {c.Add("Sub", {c.In(0), AlongChannels(c, c.In(3))}), scale}), c.In(2));
  }
  Tensor scale = c.Known(1)->Clone();
  for (int64_t i = 0; i < scale.elements(); ++i)
    scale.mutable_data<float>()[i] /= std::sqrt(c.Known(4)->data<float>()[i] + epsilon);
  const Edge centred = c.Add("Sub", {c.In(0), AlongChannels(c, c.In(3))});
  SetWithBias(c, c.Add("Mul", {centred, AlongChannels(c, c.Constant("scale", scale))}), c.In(2));
}

void LocalResponse(const Lowering& c) {
  std::vector<Edge> inputs{c.In(0), c.IntsConstant("depth_radius", {c.attrs.Int("depth_radius")})};
  for (const char* name : {"bias", "alpha", "beta"})
    inputs.push_back(c.Constant(name, Tensor::Scalar(c.attrs.Float(name))));
  c.Set(c.Add("LRN", inputs));
}

void Resize(const Lowering& c) {
  std::vector<Edge> inputs{c.In(0), c.IntsConstant("size", c.Ints(1))};
  Require(!c.attrs.Bool("align_corners") || !c.attrs.Bool("half_pixel_centers"),
          "it has both align_corners and half_pixel_centers");
  for (const char* name : {"align_corners", "half_pixel_centers"})
    inputs.push_back(c.IntsConstant(name, {c.attrs.Bool(name) ? 1 : 0}));
  c.Set(c.Add(c.node.op, inputs));
}

// Both swap two axes of a view of the image.
void MoveBlocks(const Lowering& c) {
  const ChannelOrder layout(c);
  const Edge image = layout.Image(0);
  const Shape from = c.tables.ValueOf(image).shape;
  const Shape result = c.OutShape();
  const Shape to(layout.Reordered({result.begin(), result.end()}));
  const int64_t block = c.attrs.Int("block_size");
  const Shape view = c.node.op == "DepthToSpace" ? Shape{from[0] * from[1], from[2], block, block * to[3]}
                                                 : Shape{to[0] * to[1], block, to[2], block * from[3]};
  layout.Set(c.Reshape(c.Transpose(c.Reshape(image, view), {0, 2, 1, 3}), to));
}

}  // namespace

void AddLayerLowerings(LoweringTable& table) {
  table.Add("Conv2D DepthwiseConv2dNative", Convolution);
  table.Add("QuantizedConv2D", QuantizedConvolution);
  table.Add("Conv2DBackpropInput", Deconvolution);
  table.Add("MaxPool MaxPoolV2 AvgPool QuantizedMaxPool QuantizedAvgPool", Pool);
  table.Add("BiasAdd BiasAddV1", [](const Lowering& c) { SetWithBias(c, c.In(0), c.In(1)); });
  table.Add("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", BatchNorm);
  table.Add("LRN", LocalResponse);
  table.Add("ResizeNearestNeighbor ResizeBilinear", Resize);
  table.Add("DepthToSpace SpaceToDepth", MoveBlocks);
}

}  // namespace runnel
