#include "kernels/dnn/pooling.h"

#include "kernels/cast.h"
#include "ops/nn/image_attrs.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// What all pooling ops share. The V2 ops take the sizes and strides as their last two inputs.
class PoolKernel : public Kernel {
 protected:
  struct Steps {
    std::vector<int64_t> sizes;
    std::vector<int64_t> strides;
    // A maximum may instead run over groups of this many channels.
    int64_t channel_group = 1;
  };

  explicit PoolKernel(const KernelSetup& setup) : layout_(setup.attrs), window_(setup.attrs, layout_) {
    if (setup.attrs.Has("ksize")) steps_ = ReadSteps(setup.attrs.Ints("ksize"), setup.attrs.Ints("strides"));
  }

  Steps StepsFor(const KernelContext& c) const {
    if (steps_) return *steps_;
    return ReadSteps(c.input(c.num_inputs() - 2).ToInts(), c.input(c.num_inputs() - 1).ToInts());
  }

  Window Place(const Steps& steps, const Shape& input) const {
    if (steps.channel_group != 1) throw Unimplemented("only MaxPool can pool across channels");
    return window_.Place(input, steps.sizes, steps.strides);
  }

  Shape PooledShape(const Window& window, const Shape& input) const {
    return OutputShape(window, layout_.rank(), input.back());
  }

  const ImageLayout layout_;

 private:
  Steps ReadSteps(const std::vector<int64_t>& ksize, const std::vector<int64_t>& given_strides) const {
    std::vector<int64_t> sizes = layout_.AxisValues(ksize, "ksize");
    std::vector<int64_t> strides = layout_.AxisValues(given_strides, "strides");
    const int64_t group = sizes.back();
    Require(group > 0, "ksize must be positive, but it is ", ksize);
    if (group == strides.back()) sizes.back() = strides.back() = 1;
    return {SpatialSteps(sizes, "ksize"), SpatialSteps(strides, "strides"), group};
  }

  WindowAttrs window_;
  std::optional<Steps> steps_;
};

template <PoolKind kKind>
class Pool : public PoolKernel {
 public:
  explicit Pool(const KernelSetup& setup) : PoolKernel(setup) {}

  void Run(KernelContext& c) const override {
    const Tensor input = layout_.ToChannelsLast(c.input(0), "the input");
    const Steps steps = StepsFor(c);
    const bool across_channels = kKind == PoolKind::kMax && steps.channel_group != 1;
    c.SetOutput(
        0, layout_.FromChannelsLast(across_channels ? OverChannels(steps, input) : OverPixels(steps, input)));
  }

 private:
  Tensor OverPixels(const Steps& steps, const Tensor& input) const {
    const Window window = Place(steps, input.shape());
    Tensor output(input.dtype(), PooledShape(window, input.shape()));
    PoolImages(kKind, window, input, output);
    return output;
  }

  Tensor OverChannels(const Steps& steps, const Tensor& input) const {
    const int64_t group = steps.channel_group;
    const std::vector<int64_t> ones(steps.sizes.size(), 1);
    if (steps.sizes != ones || steps.strides != ones || input.shape().back() % group != 0) {
      throw Unimplemented("a window across channels must divide them evenly, and cover only one pixel");
    }
    Shape shape = input.shape();
    shape.Set(shape.rank() - 1, shape.back() / group);
    Window window = {.batch = shape.elements()};
    window.axes.back() = {.input = group, .size = group};
    Tensor output(input.dtype(), shape);
    PoolImages(kKind, window, input.Reshaped({input.elements(), 1}), output);
    return output;
  }
};

class AvgPoolGrad : public PoolKernel {
 public:
  explicit AvgPoolGrad(const KernelSetup& setup) : PoolKernel(setup) {}

  void Run(KernelContext& c) const override {
    const Shape input = layout_.ToChannelsLast(c.input(0).ToShape(), "the original input");
    const Tensor gradient = layout_.ToChannelsLast(c.input(1), "grad");
    const Window window = Place(StepsFor(c), input);
    CheckGradientShape(gradient.shape(), PooledShape(window, input));
    c.SetOutput(0, layout_.FromChannelsLast(AveragePoolGradient(window, input, gradient)));
  }
};

// The first gradient has the pooled shape, and the second the input's.
template <bool kSecond>
class MaxPoolGrad : public PoolKernel {
 public:
  explicit MaxPoolGrad(const KernelSetup& setup) : PoolKernel(setup) {}

  void Run(KernelContext& c) const override {
    const Tensor input = layout_.ToChannelsLast(c.input(0), "orig_input");
    const Shape output = layout_.ToChannelsLast(c.input(1).shape(), "orig_output");
    const Tensor gradient = layout_.ToChannelsLast(c.input(2), "grad");
    const Window window = Place(StepsFor(c), input.shape());
    const Shape pooled = PooledShape(window, input.shape());
    Require(output == pooled, "orig_output has shape ", output, " but must have ", pooled);
    CheckGradientShape(gradient.shape(), kSecond ? input.shape() : output);
    c.SetOutput(0,
                layout_.FromChannelsLast(kSecond ? GatherMaxima(gradient, LocateMaxima(window, input, pooled))
                                                 : MaxPoolGradient(window, input, gradient)));
  }
};

// Positions count from the start of their image, unless include_batch_in_index is set.
class ArgmaxKernel : public PoolKernel {
 protected:
  explicit ArgmaxKernel(const KernelSetup& setup)
      : PoolKernel(setup), includes_batch_(setup.attrs.Bool("include_batch_in_index")) {}

  // Adds `sign` times the start of its image to each position.
  void Rebase(Tensor& positions, const Shape& input, int64_t sign) const {
    if (includes_batch_) return;
    const int64_t per_image = positions.shape().Product(1, 4);
    const int64_t image_size = input.Product(1, 4);
    const std::span<int64_t> values = positions.mutable_span<int64_t>();
    for (int64_t i = 0; i < positions.elements(); ++i) values[i] += sign * (i / per_image) * image_size;
  }

 private:
  bool includes_batch_;
};

class MaxPoolWithArgmax : public ArgmaxKernel {
 public:
  explicit MaxPoolWithArgmax(const KernelSetup& setup) : ArgmaxKernel(setup) {}

  void Run(KernelContext& c) const override {
    const Tensor input = layout_.ToChannelsLast(c.input(0), "the input");
    const Window window = Place(StepsFor(c), input.shape());
    Tensor maxima = LocateMaxima(window, input, PooledShape(window, input.shape()));
    c.SetOutput(0, GatherMaxima(input, maxima));
    Rebase(maxima, input.shape(), -1);
    c.SetOutput(1, CastTo(c.output_dtype(1), maxima));
  }
};

template <bool kSecond>
class MaxPoolGradWithArgmax : public ArgmaxKernel {
 public:
  explicit MaxPoolGradWithArgmax(const KernelSetup& setup) : ArgmaxKernel(setup) {}

  void Run(KernelContext& c) const override {
    const Shape input = layout_.ToChannelsLast(c.input(0).shape(), "the input");
    const Shape output = PooledShape(Place(StepsFor(c), input), input);
    CheckGradientShape(c.input(1).shape(), kSecond ? input : output);
    Require(c.input(2).shape() == output, "argmax is ", c.input(2), " but must have shape ", output);
    Tensor maxima = CastTo(DType::kInt64, c.input(2)).Clone();
    Rebase(maxima, input, 1);
    for (const int64_t position : maxima.span<int64_t>()) {
      Require(position >= 0 && position < input.elements(), "argmax points outside an input of shape ",
              input);
    }
    c.SetOutput(0, kSecond ? GatherMaxima(c.input(1), maxima) : ScatterToMaxima(c.input(1), maxima, input));
  }
};

}  // namespace

#define WINDOW " -> (output: T) where ksize: list(int), strides: list(int), padding: string, "
#define FLAT WINDOW "data_format: string = 'NHWC', "
#define SOLID WINDOW "data_format: string = 'NDHWC', "
#define FED_WINDOW \
  "ksize: int32, strides: int32) -> (output: T) where padding: string, data_format: string = 'NHWC', "
#define GRADIENT_INPUTS "(orig_input: T, orig_output: T, grad: T"
#define ARGMAX_ATTRS \
  "ksize: list(int), strides: list(int), padding: string, include_batch_in_index: bool = false, T: type, "
#define ARGMAX_GRADIENT \
  "WithArgmax(input: T, grad: T, argmax: Targmax) -> (output: T) where " ARGMAX_ATTRS "Targmax: type"

void AddPoolingOps(OpRegistry& ops) {
  ops.Add<Pool<PoolKind::kAverage>>("AvgPool(value: T)" FLAT "T: type", shapes::Pool);
  ops.Add<Pool<PoolKind::kAverage>>("AvgPool3D(input: T)" SOLID "T: type", shapes::Pool);
  ops.Add<AvgPoolGrad>("AvgPoolGrad(orig_input_shape: int32, grad: T)" FLAT "T: type => {*a}");
  ops.Add<AvgPoolGrad>("AvgPool3DGrad(orig_input_shape: int32, grad: T)" SOLID "T: type => {*a}");

  ops.Add<Pool<PoolKind::kMax>>("MaxPool(input: T)" FLAT "T: type = float, explicit_paddings: list(int) = []",
                                shapes::Pool);
  ops.Add<Pool<PoolKind::kMax>>("MaxPoolV2(input: T, " FED_WINDOW "T: type = float", shapes::Pool);
  ops.Add<Pool<PoolKind::kMax>>("MaxPool3D(input: T)" SOLID "T: type", shapes::Pool);
  ops.Add<MaxPoolGrad<false>>("MaxPoolGrad" GRADIENT_INPUTS ")" FLAT
                              "T: type = float, explicit_paddings: list(int) = [] => {a}");
  ops.Add<MaxPoolGrad<false>>("MaxPoolGradV2" GRADIENT_INPUTS ", " FED_WINDOW "T: type = float => {a}");
  ops.Add<MaxPoolGrad<false>>("MaxPool3DGrad(orig_input: TInput, orig_output: TInput, grad: T)" SOLID
                              "T: type = float, TInput: type = float => {a}");
  ops.Add<MaxPoolGrad<true>>("MaxPoolGradGrad" GRADIENT_INPUTS ")" FLAT "T: type => {b}");
  ops.Add<MaxPoolGrad<true>>("MaxPoolGradGradV2" GRADIENT_INPUTS ", " FED_WINDOW "T: type => {b}");
  ops.Add<MaxPoolGrad<true>>("MaxPool3DGradGrad" GRADIENT_INPUTS ")" SOLID "T: type => {b}");
  ops.Add<MaxPoolWithArgmax>("MaxPoolWithArgmax(input: T) -> (output: T, argmax: Targmax) where " ARGMAX_ATTRS
                             "Targmax: type = int64",
                             shapes::Pool);
  ops.Add<MaxPoolGradWithArgmax<false>>("MaxPoolGrad" ARGMAX_GRADIENT " => {a}");
  ops.Add<MaxPoolGradWithArgmax<true>>("MaxPoolGradGrad" ARGMAX_GRADIENT " => {c}");
}

}  // namespace runnel
