#include "compute/dnn/convolution.h"

#include <chrono>
#include <cmath>
#include <cstring>

#include "base/allocator.h"
#include "base/error.h"
#include "base/parallel.h"
#include "compute/cast.h"
#include "compute/dnn/algorithm_choice.h"
#include "compute/dnn/channels.h"
#include "compute/dnn/depthwise.h"
#include "compute/dnn/image_patches.h"
#include "compute/dnn/winograd.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

// The numbers of oneDNN's layouts start from 0.
constexpr WeightCache::Layout kPlainLayout = {-1};

// The arithmetic, and writing the output.
double CostNs(const ConvShape& s) {
  return s.MultiplyAdds() / 60 +
         static_cast<double>(s.window.batch * s.window.OutputPixels() * s.output_channels) / 8;
}

// A convolution that is a plain product of [pixels, input channels] and the filter.
bool IsPointwise(const ConvShape& shape) {
  return shape.groups == 1 &&
         std::all_of(shape.window.axes.begin(), shape.window.axes.end(), [](const WindowAxis& axis) {
           return axis.size == 1 && axis.padding == 0 && axis.input == axis.output &&
                  (axis.stride == 1 || axis.input == 1);
         });
}

bool IsDepthwise(const ConvShape& shape) {
  return shape.window.IsFlat() && shape.groups > 1 && shape.GroupInputs() == 1 && shape.GroupOutputs() == 1;
}

// oneDNN keeps these figures, and products of them, in 32 bits.
bool SuitsOneDnn(const ConvShape& shape) {
  constexpr int64_t kLimit = 1 << 16;
  return shape.MultiplyAdds() > 0 && shape.window.InputPixels() > 0 &&
         std::all_of(shape.window.axes.begin(), shape.window.axes.end(), [](const WindowAxis& axis) {
           const int64_t reach = std::max({axis.stride, axis.dilation, axis.Extent(), axis.padding});
           return std::max(reach, axis.PaddingAfter()) <= kLimit;
         });
}

// Each pass sums products of two of input, filter and output into the third, over the same triples.
template <class T>
void DirectPass(ConvPass pass, const ConvShape& s, const T* first, const T* second, T* result) {
  const int64_t inputs = s.GroupInputs();
  const int64_t outputs = s.GroupOutputs();
  const auto run_pixels = [&](int64_t begin, int64_t end) {
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      s.window.ForEachTap(pixel, [&](int64_t tap, int64_t source) {
        for (int64_t channel = 0; channel < s.input_channels; ++channel) {
          const int64_t group_start = channel / inputs * outputs;
          const int64_t x = source * s.input_channels + channel;
          const int64_t w = (tap * inputs + channel % inputs) * s.output_channels + group_start;
          const int64_t y = pixel * s.output_channels + group_start;
          if (pass == ConvPass::kForward) {
            for (int64_t i = 0; i < outputs; ++i) result[y + i] += first[x] * second[w + i];
          } else if (pass == ConvPass::kInputGradient) {
            for (int64_t i = 0; i < outputs; ++i) result[x] += first[y + i] * second[w + i];
          } else {
            for (int64_t i = 0; i < outputs; ++i) result[w + i] += first[x] * second[y + i];
          }
        }
      });
    }
  };
  // Threads take pixels, or whole images, so that no two add to the same element.
  const int64_t pixels = s.window.batch * s.window.OutputPixels();
  const int64_t unit = pass == ConvPass::kForward         ? 1
                       : pass == ConvPass::kInputGradient ? s.window.OutputPixels()
                                                          : pixels;
  const int64_t units = pixels / unit;
  ParallelFor(units, s.MultiplyAdds() / static_cast<double>(units),
              [&](int64_t begin, int64_t end) { run_pixels(begin * unit, end * unit); });
}

}  // namespace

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
    Dispatch<Types<float, double, int32_t>>(dtype, [&]<class T>() {
      std::memset(result.mutable_raw(), 0, result.byte_size());
      DirectPass(pass, shape, first.data<T>(), second.data<T>(), result.mutable_data<T>());
    });
  }
}

Tensor Convolution::ScaledFilter(const Tensor& filter) const {
  if (is_packed_) return Unpacked(filter);
  if (!scale_.has_value()) return filter;
  Tensor scaled(DType::kFloat, filter.shape());
  MapChannels(filter.data<float>(), filter.elements() / scale_.elements(), scale_.elements(),
              {.scale = scale_.data<float>()}, scaled.mutable_data<float>());
  return scaled;
}

Tensor Convolution::PackedFilter(const onednn::Convolution& primitive, const Tensor& filter) const {
  const auto pack = [&] {
    const Tensor source = ScaledFilter(filter);
    Tensor packed(DType::kFloat, {primitive.packed_floats()});
    primitive.Pack(source.data<float>(), packed.mutable_data<float>());
    return packed;
  };
  Tensor kept = packed_filter_.Find(filter, {primitive.packed_layout()}, pack);
  return kept.has_value() ? kept : pack();
}

void Convolution::Forward(const ConvShape& shape, const Tensor& input, const Tensor& filter,
                          const Epilogue& epilogue, Tensor& output) const {
  if (output.elements() == 0) return;
  Require(!is_packed_ || CanPackInPlace(shape.output_channels), "this filter cannot have been packed");
  if (output.dtype() != DType::kFloat) return RunUncommon(ConvPass::kForward, shape, input, filter, output);
  ForwardFloat(FastestTileSize(shape, input, filter), shape, input, filter, epilogue, output);
}

int Convolution::FastestTileSize(const ConvShape& shape, const Tensor& input, const Tensor& filter) const {
  if (!allows_any_algorithm_ || !SuitsOneDnn(shape)) return 0;
  return ChooseTileSize(shape, [&](int tile_size) {
    constexpr int kMostRuns = 4;
    constexpr double kEnoughNs = 20e6;
    const Convolution trial({.is_constant = true, .is_packed = is_packed_});
    Tensor output(DType::kFloat, {shape.window.batch, shape.window.OutputPixels(), shape.output_channels});
    double least_ns = INFINITY;
    // The first run also packs the filter.
    for (int run = 0; run < 2 || (run < kMostRuns && least_ns < kEnoughNs); ++run) {
      const auto start = std::chrono::steady_clock::now();
      trial.ForwardFloat(tile_size, shape, input, filter, {}, output);
      least_ns = std::min(
          least_ns,
          std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count());
    }
    return least_ns;
  });
}

bool Convolution::TryWinograd(int tile_size, const ConvShape& shape, const Tensor& input,
                              const Tensor& filter, const Epilogue& epilogue, Tensor& output) const {
  if (!Winograd::IsTame(input)) return false;
  const Winograd winograd(shape, tile_size);
  const auto transform = [&] {
    const Tensor scaled = ScaledFilter(filter);
    return Winograd::IsTame(scaled) ? winograd.Transform(scaled) : Tensor(DType::kFloat, {0});
  };
  Tensor transformed = packed_filter_.Find(filter, {kPlainLayout[0], tile_size}, transform);
  if (!transformed.has_value()) transformed = transform();
  if (transformed.elements() == 0) return false;
  winograd.Convolve(input.data<float>(), transformed, epilogue, output.mutable_data<float>());
  return true;
}

void Convolution::ForwardFloat(int tile_size, const ConvShape& shape, const Tensor& input,
                               const Tensor& filter, const Epilogue& epilogue, Tensor& output) const {
  if (tile_size != 0 && TryWinograd(tile_size, shape, input, filter, epilogue, output)) return;
  const int64_t channels = shape.output_channels;
  const int64_t pixels = output.elements() / channels;
  float* out = output.mutable_data<float>();
  if (!SuitsOneDnn(shape)) {
    Tensor sums(DType::kFloat, output.shape());
    RunUncommon(ConvPass::kForward, shape, input, is_packed_ ? Unpacked(filter) : filter, sums);
    const float* scale = scale_.has_value() ? scale_.data<float>() : nullptr;
    return MapChannels(sums.data<float>(), pixels, channels, {.scale = scale, .epilogue = epilogue}, out);
  }
  if (IsPointwise(shape)) {
    const int64_t depth = shape.input_channels;
    return matmul_.Run({pixels, depth, channels, {depth, 1}, {channels, 1}, channels}, input, filter,
                       epilogue, output);
  }
  // oneDNN has vector code for older processors than the panel kernel does.
  if (shape.groups == 1 && NativePanelFormat().lanes > 1 && ImagePatches::Suits(shape.window)) {
    const ImagePatches patches(shape.window, shape.input_channels, input);
    const int64_t depth = shape.window.Taps() * shape.input_channels;
    return matmul_.Run({pixels, depth, channels, {0, 1}, {channels, 1}, channels, {}, patches.offsets()},
                       patches.image(), filter, epilogue, output);
  }
  if (IsDepthwise(shape)) {
    const auto scaled = [&] { return ScaledFilter(filter); };
    Tensor weights =
        scale_.has_value() || is_packed_ ? packed_filter_.Find(filter, kPlainLayout, scaled) : filter;
    if (!weights.has_value()) weights = scaled();
    return ConvolveDepthwise(shape.window, channels, input.data<float>(), weights.data<float>(), epilogue,
                             out);
  }

  const ThreadLease lease(CostNs(shape));
  const bool accumulates = epilogue.residual == out;
  const auto primitive = primitives_.Get({.shape = shape,
                                          .threads = lease.threads(),
                                          .has_bias = epilogue.bias != nullptr,
                                          .accumulates = accumulates});
  const Tensor packed = PackedFilter(*primitive, filter);
  primitive->Forward(input.data<float>(), packed.data<float>(), epilogue.bias, out);
  // oneDNN's own activations turn NaN into 0, which would hide a model that has diverged.
  const Epilogue rest = {.residual = accumulates ? nullptr : epilogue.residual,
                         .activation = epilogue.activation};
  if (!rest.IsEmpty()) MapChannels(out, pixels, channels, {.epilogue = rest}, out);
}

void Convolution::InputGradient(const ConvShape& shape, const Tensor& output_gradient, const Tensor& filter,
                                Tensor& input_gradient) const {
  constexpr ConvPass kPass = ConvPass::kInputGradient;
  if (input_gradient.dtype() != DType::kFloat || !SuitsOneDnn(shape)) {
    return RunUncommon(kPass, shape, output_gradient, filter, input_gradient);
  }
  const ThreadLease lease(CostNs(shape));
  const auto primitive = primitives_.Get({shape, kPass, lease.threads()});
  const Tensor packed = PackedFilter(*primitive, filter);
  primitive->InputGradient(output_gradient.data<float>(), packed.data<float>(),
                           input_gradient.mutable_data<float>());
}

void Convolution::FilterGradient(const ConvShape& shape, const Tensor& input, const Tensor& output_gradient,
                                 Tensor& filter_gradient) const {
  constexpr ConvPass kPass = ConvPass::kFilterGradient;
  if (filter_gradient.dtype() != DType::kFloat || !SuitsOneDnn(shape)) {
    return RunUncommon(kPass, shape, input, output_gradient, filter_gradient);
  }
  const ThreadLease lease(CostNs(shape));
  const auto primitive = primitives_.Get({shape, kPass, lease.threads()});
  const Scratch<float> packed(primitive->packed_floats());
  primitive->FilterGradient(input.data<float>(), output_gradient.data<float>(), packed.data());
  primitive->Unpack(packed.data(), filter_gradient.mutable_data<float>());
}

}  // namespace runnel
