#include <algorithm>

#include "gpu/lowering/context.h"
#include "ops/nn/image_attrs.h"

namespace runnel::cuda {
namespace {

// A window's op sees its image with the channels last, as the tensor cores want it. An image with the
// channels first is only a view of that, so a network converts once, at its edges.
class Sliding {
 public:
  Sliding(const Lowering& c, const Dims& sizes, const Dims& strides)
      : c_(c), layout_(c.attrs), order_(layout_.channels_first() ? Dims{0, 2, 3, 1} : AxesUpTo(4)) {
    const Shape shape = layout_.ToChannelsLast(c.InShape(0), "input");
    const runnel::Window placed =
        WindowAttrs(c.attrs, layout_)
            .Place(shape, sizes, SpatialSteps(layout_.AxisValues(strides, "strides"), "strides"));
    out_sizes_ = SizesOf(OutputShape(placed, 4, 1));
    for (const int axis : {0, 1}) {
      const WindowAxis& along = placed.axes[1 + axis];
      window.size[axis] = along.size;
      window.stride[axis] = along.stride;
      window.dilation[axis] = along.dilation;
      window.padding_before[axis] = along.padding;
      window.padding_after[axis] = along.PaddingAfter();
    }
    TakeImage();
  }

  View NewResult(int64_t channels) {
    out_sizes_[3] = channels;
    View out = c_.New(out_sizes_);
    c_.Set(out.Permuted(Inverse(order_)));
    return out;
  }

  View image;
  Window window;
  bool has_zero_padding = false;

 private:
  // Keras pads by hand before a strided window, which would cost a copy of the image.
  void TakeImage() {
    const Node& source = *c_.node.inputs[0].node;
    const bool may_absorb = source.op == "Pad" && c_.attrs.String("padding") == "VALID";
    const Dims amounts = may_absorb ? ConstantValue(source.inputs[1])->ToInts() : Dims(8);
    const auto before = [&](int axis) { return amounts[2 * order_[axis]]; };
    const auto after = [&](int axis) { return amounts[2 * order_[axis] + 1]; };
    has_zero_padding = may_absorb && before(0) + after(0) + before(3) + after(3) == 0;
    if (has_zero_padding) {
      window.padding_before = {before(1), before(2)};
      window.padding_after = {after(1), after(2)};
    }
    image = c_.Dense(c_.Find((has_zero_padding ? source : c_.node).inputs[0]).Permuted(order_));
  }

  const Lowering& c_;
  const ImageLayout layout_;
  const Dims order_;
  Dims out_sizes_;
};

void Convolve(const Lowering& c) {
  View filter = c.In(1);
  Require(filter.rank() == 4, "its filter does not have four axes");
  Sliding sliding(c, {filter.sizes[0], filter.sizes[1]}, c.attrs.Ints("strides"));
  const int64_t channels = sliding.image.sizes[3];
  if (c.node.op == "DepthwiseConv2dNative") {
    Require(filter.sizes[2] == channels, "its filter does not fit the image's channels");
    filter = c.Reshape(filter, {filter.sizes[0], filter.sizes[1], 1, channels * filter.sizes[3]});
  }
  const int64_t outputs = filter.sizes[3];
  Require(channels % filter.sizes[2] == 0 && outputs % (channels / filter.sizes[2]) == 0,
          "its filter does not fit the image's channels");
  const View out = sliding.NewResult(outputs);
  const Window& window = sliding.window;
  const Window point;
  if (window.size == point.size && window.stride == point.stride &&
      window.padding_before == point.padding_before && window.padding_after == point.padding_after &&
      filter.sizes[2] == channels) {
    const int64_t pixels = out.elements() / outputs;
    return c.Add(Product{c.Reshape(sliding.image, {pixels, channels}),
                         c.Dense(c.Reshape(filter, {channels, outputs})),
                         View::Dense(out.buffer, {pixels, outputs})});
  }
  c.Add(Convolution{sliding.image, c.Dense(filter), out, window});
}

void PoolImage(const Lowering& c) {
  const Dims sizes = SpatialSteps(ImageLayout(c.attrs).AxisValues(c.attrs.Ints("ksize"), "ksize"), "ksize");
  Sliding sliding(c, sizes, c.attrs.Ints("strides"));
  c.Add(Pool{sliding.image, sliding.NewResult(sliding.image.sizes[3]), sliding.window, c.node.op == "AvgPool",
             sliding.has_zero_padding});
}

void CheckPool(const Node& node, const std::vector<Use>& /*uses*/) {
  SpatialSteps(ImageLayout(node.attrs).AxisValues(node.attrs.Ints("ksize"), "ksize"), "ksize");
  if (node.attrs.String("padding") == "EXPLICIT")
    throw Unimplemented("the GPU pools with SAME or VALID padding");
}

// Both swap two axes of a view of the image.
void MoveBlocks(const Lowering& c) {
  const Dims order = ImageLayout(c.attrs).channels_first() ? Dims{0, 2, 3, 1} : AxesUpTo(4);
  Require(c.InShape(0).rank() == 4, "its input is not an image");
  const View from = c.In(0).Permuted(order);
  const Dims to = View::Dense(-1, c.OutSizes()).Permuted(order).sizes;
  const int64_t block = c.attrs.Int("block_size");
  Require(block > 1, "its block_size is too small");
  const Dims split = c.node.op == "DepthToSpace"
                         ? Dims{to[0], from.sizes[1], from.sizes[2], block, block, to[3]}
                         : Dims{to[0], to[1], block, to[2], block, from.sizes[3]};
  c.Set(c.Reshape(c.Reshape(from, split).Permuted({0, 1, 3, 2, 4, 5}), to).Permuted(Inverse(order)));
}

}  // namespace

void AddImageRules(LoweringRules& rules) {
  rules.Add("Conv2D DepthwiseConv2dNative", {Takes::kFloats, Convolve});
  rules.Add("MaxPool AvgPool", {Takes::kFloats, PoolImage, {}, CheckPool});
  rules.Add("DepthToSpace SpaceToDepth", {Takes::kAnything, MoveBlocks});
}

}  // namespace runnel::cuda
