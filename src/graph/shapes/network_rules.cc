#include "graph/shapes/rule.h"

namespace runnel {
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

void Convolution(ShapeContext& c) {
  ApplyFormula("?a;", c);
  const Sizes filter = c.Dims(1);
  const bool is_depthwise = c.node.op.find("Depthwise") != std::string::npos;
  c.Set(0, Convolved(c, Part(filter, 0, -2), Product(Part(filter, is_depthwise ? -2 : -1))));
}

void Pool(ShapeContext& c) {
  ApplyFormula(c.node.op.starts_with("Quantized") ? "?a;" : "?a", c);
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

}  // namespace

void AddNetworkRules(ShapeRules& rules) {
  rules.Add(
      "Elu EluGrad LeakyRelu LeakyReluGrad Relu ReluGrad Relu6 Relu6Grad Selu SeluGrad Softplus SoftplusGrad "
      "Softsign SoftsignGrad Softmax LogSoftmax BiasAdd BiasAddV1 LRN LRNGrad _MklFusedMish _MklSwish "
      "_MklFusedInstanceNorm _MklLayerNorm BatchNormWithGlobalNormalization DataFormatDimMap "
      "DataFormatVecPermute Conv2DBackpropInputV2 Conv3DBackpropInput Dilation2DBackpropInput MaxPoolGrad "
      "MaxPoolGradV2 MaxPool3DGrad MaxPoolGradWithArgmax FractionalMaxPoolGrad",
      "a");
  rules.Add(
      "Conv2DBackpropFilterV2 Conv3DBackpropFilter Dilation2DBackpropFilter MaxPoolGradGrad "
      "MaxPoolGradGradV2 MaxPool3DGradGrad",
      "b");
  rules.Add("MaxPoolGradGradWithArgmax", "c");
  rules.Add(
      "Conv Conv2D Conv3D DepthwiseConv2dNative QuantizedConv2D _FusedConv2D _FusedConv3D "
      "_FusedDepthwiseConv2dNative",
      Convolution);
  rules.Add("FusedPadConv2D", "a[0] ? ? c[-1]");
  rules.Add("Dilation2D",
            [](ShapeContext& c) { c.Set(0, Convolved(c, Part(c.Dims(1), 0, 2), c.Dims(1).at(2))); });
  rules.Add("ExtractImagePatches ExtractVolumePatches", Patches);
  rules.Add("Conv2DBackpropInput", InputGradient);
  rules.Add(
      "Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput AvgPoolGrad AvgPool3DGrad "
      "FractionalAvgPoolGrad",
      "*a");
  rules.Add("Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter", "*b");
  rules.Add(
      "AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolV2 MaxPoolWithArgmax QuantizedAvgPool QuantizedMaxPool",
      Pool);
  rules.Add("FractionalMaxPool FractionalAvgPool", "a[0] ? ? a[3]; ?");
  rules.Add("BiasAddGrad", BiasGradient);

  // What the reserved outputs hold is the kernel's own affair.
  rules.Add("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 _FusedBatchNormEx", "a; b; b; ...");
  rules.Add("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3", "a; c; c; ...");
  rules.Add("BatchNormWithGlobalNormalizationGrad", "a; b");
  rules.Add("L2Loss", "");
  rules.Add("SoftmaxCrossEntropyWithLogits", "a[:-1]|b[:-1]; a|b");
  rules.Add("SparseSoftmaxCrossEntropyWithLogits", "a[0]; a");
  rules.Add("CTCLoss CTCLossV2", "a[1]; a");
  rules.Add("CTCGreedyDecoder", "? 2; ?; 2; a[1] 1");
  rules.Add("CTCBeamSearchDecoder", "? 2; ?; 2; a[1] @top_paths");
  rules.Add("LSTMBlockCell GRUBlockCell", "b");
  rules.Add("BlockLSTM BlockLSTMV2", "b[0] c");
  rules.Add("GRUBlockCellGrad", "a; b; b; b[0] c[1]");
  rules.Add("LSTMBlockCellGrad", "b; b[0] d[1]; b[1]");
  rules.Add("BlockLSTMGrad BlockLSTMGradV2", "b; c; d; e; f; g; h; i");

  rules.Add(
      "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxVars "
      "FakeQuantWithMinMaxVarsPerChannel QuantizeAndDequantize QuantizeAndDequantizeV2 "
      "QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 Dequantize Requantize QuantizeDownAndShrinkRange "
      "QuantizedBiasAdd QuantizedRelu QuantizedRelu6",
      "a;");
  rules.Add(
      "FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannelGradient QuantizeAndDequantizeV4Grad",
      "a; c; d");
  rules.Add("QuantizeV2", "a; b; c");
  rules.Add("RequantizationRange", "");
}

}  // namespace runnel
