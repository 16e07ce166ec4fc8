#include "graph/shapes/rule.h"
#include "ops/nn/image_attrs.h"
#include "ops/shapes/rules.h"

namespace runnel::shapes {
namespace {

bool HasChannelsFirst(const ShapeContext& c) {
  if (!c.attrs().Has("data_format")) return false;
  const std::string& format = c.attrs().String("data_format");
  return format.starts_with("NC") || format == "CHANNELS_FIRST";
}

size_t ChannelAxis(const ShapeContext& c, const Sizes& image) {
  return HasChannelsFirst(c) ? 1 : image.size() - 1;
}

// The input's shape once a window has slid over it. `window` has a size for every axis.
Sizes Slide(const ShapeContext& c, Sizes image, const Sizes& window, const Sizes& strides) {
  const Attrs& attrs = c.attrs();
  const std::string& padding = attrs.String("padding");
  const Sizes gaps = attrs.Has("rates")       ? attrs.Ints("rates")
                     : attrs.Has("dilations") ? attrs.Ints("dilations")
                                              : Sizes();
  for (size_t axis = 0; axis < image.size(); ++axis) {
    int64_t& size = image[axis];
    const int64_t stride = strides.at(axis);
    if (padding == "EXPLICIT") {
      size = Plus(size, attrs.Ints("explicit_paddings").at(2 * axis) +
                            attrs.Ints("explicit_paddings").at(2 * axis + 1));
    }
    const int64_t reach =
        padding == "SAME" ? 1 : Plus(Times(Plus(window.at(axis), -1), gaps.empty() ? 1 : gaps.at(axis)), 1);
    size = reach < 0 ? kUnknown : Over(Plus(size, stride - reach), stride);
  }
  return image;
}

Sizes Convolved(const ShapeContext& c, const Sizes& spatial, int64_t channels) {
  const Sizes window = HasChannelsFirst(c) ? Sizes{1, 1} + spatial : Sizes{1} + spatial + Sizes{1};
  const Sizes input = c.Dims(0);
  Sizes output = Slide(c, Part(input, -std::ssize(window)), window, c.attrs().Ints("strides"));
  output.at(ChannelAxis(c, output)) = channels;
  return Part(input, 0, -std::ssize(window)) + output;
}

}  // namespace

void Convolution(ShapeContext& c) {
  ApplyFormula("{?a} {}", c);
  const Sizes filter = c.Dims(1);
  const bool is_depthwise = c.node.op.find("Depthwise") != std::string::npos;
  const int64_t channels = Product(Part(filter, is_depthwise ? -2 : -1));
  c.Set(0, c.attrs().Has(kAlongSequence) ? Sizes{c.Dims(0).at(0), kUnknown, channels}
                                         : Convolved(c, Part(filter, 0, -2), channels));
}

void Pool(ShapeContext& c) {
  ApplyFormula(c.node.op.starts_with("Quantized") ? "{?a} {}" : "{?a}", c);
  const bool has_attrs = c.attrs().Has("ksize");
  const Sizes output = Slide(c, c.Dims(0), has_attrs ? c.attrs().Ints("ksize") : c.Ints(1),
                             has_attrs ? c.attrs().Ints("strides") : c.Ints(2));
  c.Set(0, output);
  if (c.node.op == "MaxPoolWithArgmax") c.Set(1, output);
}

void Patches(ShapeContext& c) {
  const Sizes& window = c.attrs().Ints("ksizes");
  c.Set(0, Convolved(c, Part(window, 1, -1), Times(Product(window), Product(Part(c.Dims(0), -1)))));
}

void InputGradient(ShapeContext& c) {
  // The sizes may be only the spatial ones.
  c.Set(0, c.Spelled(0).size() == 2 ? Sizes(4, kUnknown) : c.Spelled(0));
}

void BiasGradient(ShapeContext& c) {
  c.Set(0, {kUnknown});
  c.Set(0, {c.Dims(0).at(ChannelAxis(c, c.Dims(0)))});
}

void Dilation(ShapeContext& c) { c.Set(0, Convolved(c, Part(c.Dims(1), 0, 2), c.Dims(1).at(2))); }

}  // namespace runnel::shapes
