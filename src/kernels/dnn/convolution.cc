#include "kernels/dnn/convolution.h"

#include "base/allocator.h"
#include "base/error.h"
#include "base/parallel.h"
#include "kernels/cast.h"
#include "kernels/copy.h"
#include "kernels/dnn/channels.h"
#include "kernels/dnn/depthwise.h"
#include "kernels/dnn/image_patches.h"
#include "kernels/dnn/spread_convolution.h"
#include "kernels/dnn/tiled_product.h"
#include "kernels/dnn/window_sweeps.h"
#include "kernels/dnn/winograd.h"
#include "kernels/dnn/winograd_guard.h"
#include "kernels/reduce.h"

namespace runnel {
namespace {

// What is derived from a filter. The second figure of a layout tells forms of one kind apart.
enum Derived : int64_t { kGroupPanels, kChannelWeights, kWinograd, kTurned, kSpread };

// A convolution that is a plain product of [pixels, input channels] and the filter.
bool IsPointwise(const ConvShape& shape) {
  return shape.groups == 1 &&
         std::all_of(shape.window.axes.begin(), shape.window.axes.end(), [](const WindowAxis& axis) {
           return axis.size == 1 && axis.padding == 0 && axis.input == axis.output &&
                  (axis.stride == 1 || axis.input == 1);
         });
}

// With any number of filters for each channel.
bool IsDepthwise(const ConvShape& shape) {
  return shape.window.IsFlat() && shape.groups > 1 && shape.GroupInputs() == 1;
}

bool IsCommon(const ConvShape& shape, DType dtype) {
  return dtype == DType::kFloat && shape.MultiplyAdds() > 0 && shape.window.InputPixels() > 0 &&
         ImagePatches::Suits(shape);
}

// A depthwise input with each channel once for each of its filters, so that it has as many as the output.
Tensor RepeatChannels(const ConvShape& shape, const Tensor& input) {
  if (shape.GroupOutputs() == 1) return input;
  return ReadStrided({input.elements(), shape.GroupOutputs()}, input, {0, {1, 0}});
}

// With no stride, an input's gradient is the convolution of the output's with the filter turned about.
std::optional<ConvShape> Turned(const ConvShape& shape) {
  ConvShape turned = {shape.window, shape.output_channels, shape.input_channels, shape.groups};
  for (WindowAxis& axis : turned.window.axes) {
    if (axis.stride != 1 || axis.padding >= axis.Extent()) return std::nullopt;
    std::swap(axis.input, axis.output);
    axis.padding = axis.Extent() - 1 - axis.padding;
  }
  return ImagePatches::Suits(turned) ? std::optional(turned) : std::nullopt;
}

Tensor TurnFilter(const ConvShape& s, const Tensor& filter) {
  const int64_t tap_floats = s.GroupInputs() * s.output_channels;
  return ReadStrided({s.window.Taps(), s.GroupOutputs(), s.groups, s.GroupInputs()}, filter,
                     {filter.elements() - tap_floats, {-tap_floats, 1, s.GroupOutputs(), s.output_channels}});
}

// Each group's part of the filter, as the right-hand side of `product`.
Tensor PackGroups(const ConvShape& shape, const MatMulShape& product, const Tensor& filter) {
  Tensor panels(DType::kFloat, {shape.groups, product.k * NativePanelFormat().Padded(product.n)});
  for (int64_t group = 0; group < shape.groups; ++group) {
    PackPanels(product, filter.data<float>() + group * shape.GroupOutputs(),
               panels.mutable_data<float>() + group * panels.dim(1));
  }
  return panels;
}

// Calls visit(window, first input pixel, first output pixel) for parts that cover the input: whole images, or
// else bands of one. Each part's window has the outputs that read it, and about `most_outputs` of them at
// most.
void ForEachBand(const Window& whole, int64_t most_outputs,
                 absl::FunctionRef<void(const Window&, int64_t, int64_t)> visit) {
  Window part = whole;
  if (const int64_t images = most_outputs / whole.OutputPixels(); images > 0) {
    for (int64_t image = 0; image < whole.batch; image += images) {
      part.batch = std::min(images, whole.batch - image);
      visit(part, image * whole.InputPixels(), image * whole.OutputPixels());
    }
    return;
  }
  int index = 0;
  while (index < 2 && whole.axes[index].input == 1 && whole.axes[index].output == 1) ++index;
  const WindowAxis& axis = whole.axes[index];
  const int64_t inputs_across = whole.InputPixels() / axis.input;
  const int64_t outputs_across = whole.OutputPixels() / axis.output;
  const int64_t length = std::max(most_outputs / outputs_across * axis.stride, 2 * axis.Extent());
  part.batch = 1;
  for (int64_t image = 0; image < whole.batch; ++image) {
    for (int64_t first = 0; first < axis.input; first += length) {
      WindowAxis& band = part.axes[index];
      band.input = std::min(length, axis.input - first);
      const int64_t reaching =
          CeilDiv(std::max<int64_t>(first + axis.padding + 1 - axis.Extent(), 0), axis.stride);
      const int64_t first_output = std::min(reaching, axis.output - 1);
      band.output =
          std::clamp(CeilDiv(first + band.input + axis.padding, axis.stride), first_output + 1, axis.output) -
          first_output;
      band.padding = first - axis.Start(first_output);
      visit(part, (image * axis.input + first) * inputs_across,
            (image * axis.output + first_output) * outputs_across);
    }
  }
}

// The outputs at `pixels` alone. `all` is the product that gives every pixel's.
void ConvolvePixels(const MatMulShape& all, std::span<const int64_t> pixels, const Tensor& image,
                    const Tensor& filter, const MatMul& matmul, const Epilogue& epilogue, float* output) {
  std::vector<int64_t> offsets;
  offsets.reserve(pixels.size());
  for (const int64_t pixel : pixels) offsets.push_back(all.patches.row_offsets[pixel]);
  MatMulShape some = all;
  some.m = std::ssize(pixels);
  some.patches.row_offsets = offsets.data();
  Tensor sums(DType::kFloat, {some.m, some.n});
  matmul.Run(some, image, filter, {}, sums);
  ParallelFor(some.m, 10 + 0.1 * static_cast<double>(some.n), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t offset = pixels[row] * some.n;
      AddRows(sums.data<float>() + row * some.n, 1, 0, some.n, epilogue.From(0, offset), output + offset);
    }
  });
}

}  // namespace

bool Convolution::HasShortcut(const ConvShape& shape) {
  return SpreadConvolution::PixelsFor(shape) > 1 || Winograd::TileSizeFor(shape) != 0;
}

void Convolution::RunUncommon(ConvPass pass, const ConvShape& shape, const Tensor& first,
                              const Tensor& second, Tensor& result) const {
  const DType dtype = result.dtype();
  if (first.elements() == 0 || second.elements() == 0 || result.elements() == 0) {
    result = Tensor::Zeros(dtype, result.shape());
  } else if (WidenedDType(dtype) != dtype) {
    const Tensor wide_first = CastTo(DType::kFloat, first);
    const Tensor wide_second = CastTo(DType::kFloat, second);
    Tensor wide(DType::kFloat, result.shape());
    if (pass == ConvPass::kForward) Forward(shape, wide_first, wide_second, {}, wide);
    if (pass == ConvPass::kInputGradient) InputGradient(shape, wide_first, wide_second, wide);
    if (pass == ConvPass::kFilterGradient) FilterGradient(shape, wide_first, wide_second, wide);
    result = CastTo(dtype, wide);
  } else {
    ConvolveDirectly(pass, shape, first, second, result);
  }
}

void Convolution::Forward(const ConvShape& shape, const Tensor& input, const Tensor& filter,
                          const Epilogue& epilogue, Tensor& output) const {
  if (output.elements() == 0) return;
  const int64_t channels = shape.output_channels;
  const int64_t pixels = output.elements() / channels;
  Require(!is_packed_ || CanPackInPlace(channels), "this filter cannot have been packed");
  if (output.dtype() != DType::kFloat) return RunUncommon(ConvPass::kForward, shape, input, filter, output);
  if (!IsCommon(shape, DType::kFloat)) {
    Tensor sums(DType::kFloat, output.shape());
    RunUncommon(ConvPass::kForward, shape, input, PlainFilter(filter), sums);
    return MapChannels(sums.data<float>(), pixels, channels, {.epilogue = epilogue},
                       output.mutable_data<float>());
  }
  if (IsPointwise(shape)) {
    const int64_t depth = shape.input_channels;
    return matmul_.Run({pixels, depth, channels, {depth, 1}, {channels, 1}, channels}, input, filter,
                       epilogue, output);
  }
  if (IsDepthwise(shape)) {
    return ConvolveDepthwise(shape.window, channels, RepeatChannels(shape, input).data<float>(),
                             PlainFilter(filter).data<float>(), epilogue, output.mutable_data<float>());
  }
  if (HasNarrowGroups(shape)) {
    return ConvolveNarrowGroups(shape, input.data<float>(), PlainFilter(filter).data<float>(), epilogue,
                                output.mutable_data<float>());
  }
  if (shape.groups > 1) return ForwardInGroups(shape, input, filter, epilogue, output);
  if (allows_any_algorithm_ && (TrySpreading(shape, input, filter, epilogue, output) ||
                                TryWinograd(shape, input, filter, epilogue, output)))
    return;
  ImagePatches patches(shape, input);
  matmul_.Run(patches.TimesFilter(), patches.image(), filter, epilogue, output);
}

bool Convolution::TrySpreading(const ConvShape& shape, const Tensor& input, const Tensor& filter,
                               const Epilogue& epilogue, Tensor& output) const {
  const int64_t pixels = SpreadConvolution::PixelsFor(shape);
  if (pixels == 1 || epilogue.residual == output.raw()) return false;
  const SpreadConvolution spreading(shape, pixels);
  const Tensor spread =
      derived_filter_.Get(filter, {kSpread, pixels}, [&] { return spreading.Spread(PlainFilter(filter)); });
  float* const out = output.mutable_data<float>();
  if (!spreading.Convolve(input, spread, out)) return false;
  const int64_t channels = shape.output_channels;
  if (!epilogue.IsEmpty())
    MapChannels(out, output.elements() / channels, channels, {.epilogue = epilogue}, out);
  return true;
}

bool Convolution::TryWinograd(const ConvShape& shape, const Tensor& input, const Tensor& filter,
                              const Epilogue& epilogue, Tensor& output) const {
  const int tile_size = Winograd::TileSizeFor(shape);
  if (tile_size == 0) return false;
  const Tensor weights = derived_filter_.Get(
      filter, {kChannelWeights}, [&] { return ChannelWeightsIfTrained(shape, PlainFilter(filter)); });
  if (weights.elements() == 0) return false;
  const TileDivision division = DivideTiles(shape, tile_size, input.data<float>(), weights.data<float>());
  if (2 * std::ssize(division.direct_pixels) > shape.window.batch * shape.window.OutputPixels()) return false;
  const Winograd winograd(shape, tile_size);
  const Tensor transformed = derived_filter_.Get(filter, {kWinograd, tile_size},
                                                 [&] { return winograd.Transform(PlainFilter(filter)); });
  float* const out = output.mutable_data<float>();
  winograd.Convolve(input.data<float>(), transformed, division.even_tiles, epilogue, out);
  if (division.direct_pixels.empty()) return true;
  ImagePatches patches(shape, input);
  ConvolvePixels(patches.TimesFilter(), division.direct_pixels, patches.image(), filter, matmul_, epilogue,
                 out);
  return true;
}

void Convolution::ForwardInGroups(const ConvShape& shape, const Tensor& input, const Tensor& filter,
                                  const Epilogue& epilogue, Tensor& output) const {
  ImagePatches patches(shape, input);
  const MatMulShape whole = patches.TimesFilter();
  const Tensor packed = derived_filter_.Get(filter, {kGroupPanels, shape.groups},
                                            [&] { return PackGroups(shape, whole, PlainFilter(filter)); });
  // The groups take turns at a block of pixels, whose channels stay in the cache meanwhile.
  constexpr int64_t kBlockPixels = 48;
  const int64_t parts = CeilDiv(whole.m, kBlockPixels) * shape.groups;
  float* const out = output.mutable_data<float>();
  ParallelItems(parts, ProductCostNs(whole) * static_cast<double>(shape.groups) / static_cast<double>(parts),
                [&](Items& items) {
                  MatMulShape block = whole;
                  while (const std::optional<int64_t> part = items.Next()) {
                    const int64_t pixel = *part / shape.groups * kBlockPixels;
                    const int64_t group = *part % shape.groups;
                    const int64_t offset = pixel * whole.c_row_stride + group * whole.n;
                    block.m = std::min(kBlockPixels, whole.m - pixel);
                    block.patches = whole.patches.From(pixel, 0);
                    MultiplyInTiles(block, patches.image().data<float>() + group * shape.GroupInputs(),
                                    {packed.data<float>() + group * packed.dim(1), true},
                                    epilogue.From(group * whole.n, offset), {out + offset});
                  }
                });
}

void Convolution::InputGradient(const ConvShape& shape, const Tensor& output_gradient, const Tensor& filter,
                                Tensor& input_gradient) const {
  if (!IsCommon(shape, input_gradient.dtype()))
    return RunUncommon(ConvPass::kInputGradient, shape, output_gradient, filter, input_gradient);
  const int64_t inputs = shape.input_channels;
  const int64_t outputs = shape.output_channels;
  if (IsPointwise(shape)) {
    return matmul_.Run(
        {input_gradient.elements() / inputs, outputs, inputs, {outputs, 1}, {1, outputs}, inputs},
        output_gradient, filter, {}, input_gradient);
  }
  if (IsDepthwise(shape) && outputs > inputs) {
    Tensor apart(DType::kFloat, {input_gradient.elements(), shape.GroupOutputs()});
    InputGradient({shape.window, outputs, outputs, outputs}, output_gradient, filter, apart);
    return Reduce(FindReducer(Reduction::kSum, DType::kFloat), apart, std::array{false, true},
                  input_gradient);
  }
  // A few channels would leave most of a panel empty, where their patches fill it.
  const bool is_wide =
      IsDepthwise(shape) || HasNarrowGroups(shape) || 2 * shape.GroupInputs() >= NativePanelFormat().lanes;
  if (const std::optional<ConvShape> turned = is_wide ? Turned(shape) : std::nullopt) {
    return Forward(
        *turned, output_gradient,
        turned_filter_.Get(filter, {kTurned, shape.groups}, [&] { return TurnFilter(shape, filter); }), {},
        input_gradient);
  }
  if (!IsDepthwise(shape)) return InputGradientByPatches(shape, output_gradient, filter, input_gradient);
  DepthwiseInputGradient(shape.window, inputs, output_gradient.data<float>(), filter.data<float>(),
                         input_gradient.mutable_data<float>());
}

void Convolution::InputGradientByPatches(const ConvShape& shape, const Tensor& output_gradient,
                                         const Tensor& filter, Tensor& input_gradient) const {
  constexpr int64_t kBandFloats = 1 << 20;
  constexpr int64_t kFewestBandPixels = 256;
  const int64_t outputs = shape.output_channels;
  const MatMulShape of_pixel = {
      1, shape.GroupOutputs(), shape.window.Taps() * shape.GroupInputs(), {outputs, 1}, {1, outputs}};
  const Tensor packed = turned_filter_.Get(filter, {kGroupPanels, shape.groups},
                                           [&] { return PackGroups(shape, of_pixel, filter); });
  float* const out = input_gradient.mutable_data<float>();
  const auto run_band = [&](const Window& band, int64_t first_input, int64_t first_output) {
    MatMulShape product = of_pixel;
    product.m = band.batch * band.OutputPixels();
    product.c_row_stride = product.n;
    ParallelFor(shape.groups, ProductCostNs(product), [&](int64_t begin, int64_t end) {
      const Scratch<float> patches(product.m * product.n);
      for (int64_t group = begin; group < end; ++group) {
        MultiplyInTiles(product, output_gradient.data<float>() + first_output * outputs + group * product.k,
                        {packed.data<float>() + group * packed.dim(1), true}, {}, {patches.data()});
        FoldPatches(band, shape.GroupInputs(), patches.data(),
                    out + first_input * shape.input_channels + group * shape.GroupInputs(),
                    shape.input_channels);
      }
    });
  };
  ForEachBand(shape.window, std::max(kBandFloats / (of_pixel.n * shape.groups), kFewestBandPixels), run_band);
}

void Convolution::FilterGradient(const ConvShape& shape, const Tensor& input, const Tensor& output_gradient,
                                 Tensor& filter_gradient) const {
  if (!IsCommon(shape, filter_gradient.dtype()))
    return RunUncommon(ConvPass::kFilterGradient, shape, input, output_gradient, filter_gradient);
  const int64_t inputs = shape.input_channels;
  const int64_t outputs = shape.output_channels;
  if (IsPointwise(shape)) {
    return MatMul().Run({inputs, input.elements() / inputs, outputs, {1, inputs}, {outputs, 1}, outputs},
                        input, output_gradient, {}, filter_gradient);
  }
  if (IsDepthwise(shape)) {
    return DepthwiseFilterGradient(shape.window, outputs, RepeatChannels(shape, input).data<float>(),
                                   output_gradient.data<float>(), filter_gradient.mutable_data<float>());
  }
  ImagePatches patches(shape, input);
  MatMulShape product = patches.TransposedTimesGradient();
  product.batch.Nest(shape.groups, {shape.GroupInputs(), product.n, product.n});
  MatMul().Run(product, patches.image(), output_gradient, {}, filter_gradient);
}

}  // namespace runnel
