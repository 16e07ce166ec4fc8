#include "kernels/dnn/convolution.h"

#include "ops/arguments.h"
#include "ops/array/pad.h"
#include "ops/linalg/fused_tail.h"
#include "ops/nn/image_attrs.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// What the three passes share: the attributes, and the check that input and filter fit each other.
class ConvKernel : public Kernel {
 protected:
  ConvKernel(const KernelSetup& setup, const WeightTraits& filter_traits)
      : layout_(setup.attrs, setup.op.starts_with("Conv3D") ? 5 : 4),
        convolution_(filter_traits),
        window_(setup.attrs, layout_),
        strides_(SpatialSteps(layout_.AxisValues(setup.attrs.Ints("strides"), "strides"), "strides")),
        is_depthwise_(setup.op.find("Depthwise") != std::string::npos) {}

  ConvShape Measure(const Shape& input, const Shape& filter) const {
    const int rank = layout_.rank();
    Require(filter.rank() == rank, "the filter must be ", rank, "-dimensional, but its shape is ", filter);
    ConvShape shape = {.window = window_.Place(input, filter.dims().first(rank - 2), strides_),
                       .input_channels = input.back(),
                       .output_channels = filter.back()};
    const int64_t filter_inputs = filter[rank - 2];
    if (is_depthwise_) {
      Require(filter_inputs == input.back(), "the input has ", input.back(), " channels but the filter ",
              filter, " is for ", filter_inputs, "; check the shape fed and data_format");
      shape.groups = std::max<int64_t>(input.back(), 1);
      shape.output_channels *= input.back();
    } else if (filter_inputs != input.back()) {
      Require(filter_inputs > 0 && input.back() > 0 && input.back() % filter_inputs == 0, "the input has ",
              input.back(), " channels, which is no multiple of the ", filter_inputs, " of the filter ",
              filter, "; check the shape fed and data_format");
      shape.groups = input.back() / filter_inputs;
      Require(filter.back() % shape.groups == 0, "the ", filter.back(), " output channels of the filter ",
              filter, " do not divide into ", shape.groups, " groups");
    }
    return shape;
  }

  Shape OutputShapeOf(const ConvShape& shape) const {
    return OutputShape(shape.window, layout_.rank(), shape.output_channels);
  }

  Tensor OutputGradient(const KernelContext& c, const ConvShape& shape) const {
    Tensor gradient = layout_.ToChannelsLast(c.input(2), "out_backprop");
    CheckGradientShape(gradient.shape(), OutputShapeOf(shape));
    return gradient;
  }

  const ImageLayout layout_;
  const Convolution convolution_;

 private:
  WindowAttrs window_;
  std::vector<int64_t> strides_;
  bool is_depthwise_;
};

class Forward : public ConvKernel {
 public:
  explicit Forward(const KernelSetup& setup)
      : ConvKernel(setup, FusedTail::Weights(setup)),
        tail_(setup),
        is_along_sequence_(setup.attrs.Has(kAlongSequence)) {}

  void Run(KernelContext& c) const override {
    if (!is_along_sequence_) return Convolve(c, c.input(0), c.input(1));
    Shape image = WithRank(c.input(0), 3, "the input").shape();
    image.Insert(1, 1);
    Convolve(c, c.input(0).Reshaped(image), c.input(1));
  }

 protected:
  void Convolve(KernelContext& c, const Tensor& images, const Tensor& filter) const {
    const Tensor input = layout_.ToChannelsLast(images, "the input");
    const ConvShape shape = Measure(input.shape(), filter.shape());
    Shape result = OutputShapeOf(shape);
    if (is_along_sequence_) {
      Require(result[1] == 1 && !layout_.channels_first(), "the filter of a sequence must be one pixel high");
      result.Erase(1);
    }
    tail_.Produce(c, result, shape.output_channels, [&](const Epilogue& epilogue, Tensor& output) {
      convolution_.Forward(shape, input, filter, epilogue, output);
    });
    if (layout_.channels_first()) c.SetOutput(0, layout_.FromChannelsLast(c.output(0)));
  }

 private:
  FusedTail tail_;
  bool is_along_sequence_;
};

// Conv, which is Conv2D or Conv3D with any number of batch axes.
class AnyRank : public Forward {
 public:
  static std::unique_ptr<Kernel> Make(const KernelSetup& setup) {
    Attrs attrs = setup.attrs;
    const size_t rank = attrs.Ints("strides").size();
    Require(rank == 4 || rank == 5,
            "the input must have 2 or 3 spatial dimensions, and so strides 4 or 5 values, not ", rank);
    const bool channels_first = attrs.Choice("data_format", {"CHANNELS_LAST", "CHANNELS_FIRST"}) == 1;
    const std::string space = rank == 4 ? "HW" : "DHW";
    attrs.Set("data_format", channels_first ? Cat("NC", space) : Cat("N", space, "C"));
    if (attrs.Ints("dilations").empty()) attrs.Erase("dilations");
    return std::make_unique<AnyRank>(KernelSetup{setup.node_name, setup.op, attrs, setup.input_types,
                                                 setup.output_types, setup.constant_inputs, setup.device,
                                                 setup.functions});
  }

  explicit AnyRank(const KernelSetup& setup)
      : Forward(setup), batch_axes_(setup.attrs.Int("batch_dims")), groups_(setup.attrs.Int("groups")) {}

  void Run(KernelContext& c) const override {
    const Shape& given = c.input(0).shape();
    Require(batch_axes_ >= 0 && given.rank() - batch_axes_ == layout_.rank() - 1, "the input ", given,
            " must have batch_dims = ", batch_axes_, " axes and then ", layout_.rank() - 1, " more");
    const Shape batch = given.Sub(0, batch_axes_);
    const Shape images = JoinShapes({batch.elements()}, given, batch_axes_);
    const Tensor& filter = WithRank(c.input(1), layout_.rank(), "the filter");
    const int64_t channels = layout_.ToChannelsLast(images, "the input").back();
    Require(groups_ > 0 && channels % groups_ == 0 && channels / groups_ == filter.dim(filter.rank() - 2),
            "the input's ", channels, " channels in ", groups_, " groups do not fit the filter ", filter);
    Convolve(c, c.input(0).Reshaped(images), filter);
    c.output(0).Reshape(JoinShapes(batch, c.output(0).shape(), 1));
  }

 private:
  int64_t batch_axes_;
  int64_t groups_;
};

class AfterMirrorPad : public Forward {
 public:
  explicit AfterMirrorPad(const KernelSetup& setup)
      : Forward(setup), skipped_(setup.attrs.Choice("mode", {"SYMMETRIC", "REFLECT"})) {}

  void Run(KernelContext& c) const override {
    const Tensor& images = WithRank(c.input(0), 4, "the input");
    const Margins margins(c.input(1), 4);
    for (int axis = 0; axis < 4; ++axis) {
      const int64_t size = images.dim(axis);
      const int64_t widest = std::max(margins.before[axis], margins.after[axis]);
      if (widest == 0) continue;
      Require((axis == 1 || axis == 2) && widest <= size - skipped_,
              "paddings must be no greater than the height and the width, and 0 elsewhere, but axis ", axis,
              " of ", images, " has ", widest);
    }
    Convolve(c, Mirrored(images, margins, skipped_), c.input(2));
  }

 private:
  // How many pixels at the edge the mirror leaves out.
  int64_t skipped_;
};

// Some versions of the gradient ops take the sizes of their result, and others a tensor of that shape.
enum class ShapeFrom { kSizes, kTensor };

Shape ResultShape(ShapeFrom source, const Tensor& argument) {
  return source == ShapeFrom::kSizes ? argument.ToShape() : argument.shape();
}

template <ShapeFrom kSource>
class InputGradient : public ConvKernel {
 public:
  explicit InputGradient(const KernelSetup& setup) : ConvKernel(setup, FusedTail::Weights(setup)) {}

  void Run(KernelContext& c) const override {
    const Tensor& filter = c.input(1);
    Shape input = ResultShape(kSource, c.input(0));
    if (input.rank() == 2 && layout_.rank() == 4) {  // Only the height and the width are given.
      input = {c.input(2).dim(0), input[0], input[1], filter.dim(2)};
    } else {
      input = layout_.ToChannelsLast(input, "the input");
    }
    const ConvShape shape = Measure(input, filter.shape());
    const Tensor gradient = OutputGradient(c, shape);
    Tensor result(filter.dtype(), input);
    convolution_.InputGradient(shape, gradient, filter, result);
    c.SetOutput(0, layout_.FromChannelsLast(std::move(result)));
  }
};

template <ShapeFrom kSource>
class FilterGradient : public ConvKernel {
 public:
  explicit FilterGradient(const KernelSetup& setup) : ConvKernel(setup, {}) {}

  void Run(KernelContext& c) const override {
    const Tensor input = layout_.ToChannelsLast(c.input(0), "the input");
    const Shape filter = ResultShape(kSource, c.input(1));
    const ConvShape shape = Measure(input.shape(), filter);
    const Tensor gradient = OutputGradient(c, shape);
    convolution_.FilterGradient(shape, input, gradient, c.Allocate(0, filter));
  }
};

}  // namespace

#define DEPTHWISE_ATTRS                                                                                     \
  " -> (output: T) where T: type, strides: list(int), padding: string, explicit_paddings: list(int) = [], " \
  "data_format: string = 'NHWC', dilations: list(int) = [1, 1, 1, 1]"
#define CONV2D_ATTRS DEPTHWISE_ATTRS ", use_cudnn_on_gpu: bool = true"
#define CONV3D_ATTRS                                                                                    \
  " -> (output: T) where T: type, strides: list(int), padding: string, data_format: string = 'NDHWC', " \
  "dilations: list(int) = [1, 1, 1, 1, 1]"
#define OLD_CONV3D_GRADIENT                                                                   \
  "(input: T, filter: T, out_backprop: T) -> (output: T) where T: type, strides: list(int), " \
  "padding: string, dilations: list(int) = [1, 1, 1, 1, 1]"
#define FUSED_INPUTS "(input: T, filter: T, addends: num_addends * T)"

void AddConvolutionOps(OpRegistry& ops) {
  ops.Add<Forward>("Conv2D(input: T, filter: T)" CONV2D_ATTRS, shapes::Convolution);
  ops.Add<Forward>("Conv3D(input: T, filter: T)" CONV3D_ATTRS, shapes::Convolution);
  ops.Add<Forward>("DepthwiseConv2dNative(input: T, filter: T)" DEPTHWISE_ATTRS, shapes::Convolution);
  ops.Add<Forward>("_RunnelConv2D" FUSED_INPUTS CONV2D_ATTRS ", " RUNNEL_FUSED_TAIL_ATTRS);
  ops.Add<Forward>("_RunnelConv3D" FUSED_INPUTS CONV3D_ATTRS ", " RUNNEL_FUSED_TAIL_ATTRS);
  ops.Add<Forward>("_RunnelDepthwiseConv2dNative" FUSED_INPUTS DEPTHWISE_ATTRS ", " RUNNEL_FUSED_TAIL_ATTRS);
  ops.Add(
      "Conv(input: T, filter: T) -> (output: T) where T: type, strides: list(int), padding: string, "
      "explicit_paddings: list(int) = [], data_format: string = 'CHANNELS_LAST', dilations: list(int) = [], "
      "batch_dims: int = 1, groups: int = 1",
      AnyRank::Make, shapes::Convolution);
  ops.Add<AfterMirrorPad>(
      "FusedPadConv2D(input: T, paddings: int32, filter: T) -> (output: T) where T: type, mode: string, "
      "strides: list(int), padding: string => {a[0] ? ? c[-1]}");

  ops.Add<InputGradient<ShapeFrom::kTensor>>("Conv3DBackpropInput" OLD_CONV3D_GRADIENT " => {a}");
  ops.Add<InputGradient<ShapeFrom::kSizes>>(
      "Conv2DBackpropInput(input_sizes: int32, filter: T, out_backprop: T)" CONV2D_ATTRS,
      shapes::InputGradient);
  ops.Add<InputGradient<ShapeFrom::kTensor>>(
      "Conv2DBackpropInputV2(input: T, filter: T, out_backprop: T)" CONV2D_ATTRS " => {a}");
  ops.Add<InputGradient<ShapeFrom::kSizes>>(
      "Conv3DBackpropInputV2(input_sizes: Tshape, filter: T, out_backprop: T)" CONV3D_ATTRS
      ", Tshape: type = int32 => {*a}");
  ops.Add<InputGradient<ShapeFrom::kSizes>>(
      "DepthwiseConv2dNativeBackpropInput(input_sizes: int32, filter: T, out_backprop: T)" DEPTHWISE_ATTRS
      " => {*a}");

  ops.Add<FilterGradient<ShapeFrom::kTensor>>("Conv3DBackpropFilter" OLD_CONV3D_GRADIENT " => {b}");
  ops.Add<FilterGradient<ShapeFrom::kSizes>>(
      "Conv2DBackpropFilter(input: T, filter_sizes: int32, out_backprop: T)" CONV2D_ATTRS " => {*b}");
  ops.Add<FilterGradient<ShapeFrom::kTensor>>(
      "Conv2DBackpropFilterV2(input: T, filter: T, out_backprop: T)" CONV2D_ATTRS " => {b}");
  ops.Add<FilterGradient<ShapeFrom::kSizes>>(
      "Conv3DBackpropFilterV2(input: T, filter_sizes: int32, out_backprop: T)" CONV3D_ATTRS " => {*b}");
  ops.Add<FilterGradient<ShapeFrom::kSizes>>(
      "DepthwiseConv2dNativeBackpropFilter(input: T, filter_sizes: int32, out_backprop: T)" DEPTHWISE_ATTRS
      " => {*b}");
}

}  // namespace runnel
