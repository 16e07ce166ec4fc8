#include <algorithm>
#include <array>
#include <cmath>

#include "base/parallel.h"
#include "kernels/cast.h"
#include "ops/arguments.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

template <class T>
using Pixel = std::array<T, 3>;

// A colour as its hue, in turns, and the range of its three channels.
template <class T>
struct Tint {
  explicit Tint(const Pixel<T>& rgb) {
    const auto [r, g, b] = rgb;
    top = std::max({r, g, b});
    range = top - std::min({r, g, b});
    const T sixths = r == top ? (g - b) / range : g == top ? (b - r) / range + 2 : (r - g) / range + 4;
    hue = range > 0 ? (sixths < 0 ? sixths + 6 : sixths) / 6 : 0;
  }
  Tint(T hue, T top, T range) : hue(hue), top(top), range(range) {}

  T Saturation() const { return top > 0 ? range / top : 0; }
  Pixel<T> ToRgb() const {
    const auto level = [&](T share) { return top - range * (1 - std::clamp<T>(share, 0, 1)); };
    return {level(std::abs(6 * hue - 3) - 1), level(2 - std::abs(6 * hue - 2)),
            level(2 - std::abs(6 * hue - 4))};
  }

  T hue, top, range;
};

template <class T, class Convert>
void MapPixels(KernelContext& c, int least_rank, const Convert& convert) {
  const Tensor images = CastTo(kDTypeOf<T>, WithRankAtLeast(c.input(0), least_rank, "input"));
  Require(images.shape().back() == 3, "input must have 3 channels, but has shape ", images.shape());
  Tensor result(kDTypeOf<T>, images.shape());
  const T* in = images.data<T>();
  T* out = result.mutable_data<T>();
  ParallelFor(images.elements() / 3, 8, [&](int64_t begin, int64_t end) {
    for (int64_t i = 3 * begin; i < 3 * end; i += 3) {
      const Pixel<T> pixel = convert(Pixel<T>{in[i], in[i + 1], in[i + 2]});
      std::copy(pixel.begin(), pixel.end(), out + i);
    }
  });
  c.SetOutput(0, CastTo(c.output_dtype(0), result));
}

// The two conversions have another status code for this than the adjustments.
void CheckConvertible(const Tensor& images) {
  if (images.rank() == 0 || images.shape().back() == 3) return;
  throw FailedPrecondition("input must have 3 channels, but has shape ", images.shape());
}

void RgbToHsv(KernelContext& c) {
  CheckConvertible(c.input(0));
  Dispatch<NativeFloatTypes>(WidenedDType(c.output_dtype(0)), [&]<class T>() {
    MapPixels<T>(c, 1, [](const Pixel<T>& rgb) {
      const Tint<T> tint(rgb);
      return Pixel<T>{tint.hue, tint.Saturation(), tint.top};
    });
  });
}

void HsvToRgb(KernelContext& c) {
  CheckConvertible(c.input(0));
  Dispatch<NativeFloatTypes>(WidenedDType(c.output_dtype(0)), [&]<class T>() {
    MapPixels<T>(c, 1, [](const Pixel<T>& hsv) { return Tint<T>(hsv[0], hsv[2], hsv[1] * hsv[2]).ToRgb(); });
  });
}

void AdjustHue(KernelContext& c) {
  const float delta = WithRank(c.input(1), 0, "delta").scalar<float>();
  MapPixels<float>(c, 3, [&](const Pixel<float>& rgb) {
    Tint<float> tint(rgb);
    tint.hue += delta - std::floor(tint.hue + delta);
    return tint.ToRgb();
  });
}

void AdjustSaturation(KernelContext& c) {
  const float scale = WithRank(c.input(1), 0, "scale").scalar<float>();
  MapPixels<float>(c, 3, [&](const Pixel<float>& rgb) {
    Tint<float> tint(rgb);
    tint.range = std::clamp(tint.Saturation() * scale, 0.0F, 1.0F) * tint.top;
    return tint.ToRgb();
  });
}

void AdjustContrast(KernelContext& c) {
  const Tensor images = CastTo(DType::kFloat, WithRankAtLeast(c.input(0), 3, "input"));
  const float factor = WithRank(c.input(1), 0, "contrast_factor").scalar<float>();
  if (images.elements() == 0) return void(c.SetOutput(0, c.input(0)));
  const int64_t channels = images.shape().back();
  const int64_t pixels = images.shape().Product(images.rank() - 3, images.rank() - 1);
  const int64_t length = pixels * channels;
  Tensor result(DType::kFloat, images.shape());
  ParallelFor(images.elements() / length, 2.0 * length, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin * channels; line < end * channels; ++line) {
      const int64_t first = line / channels * length + line % channels;
      const float* in = images.data<float>() + first;
      float* out = result.mutable_data<float>() + first;
      double sum = 0;
      for (int64_t i = 0; i < length; i += channels) sum += in[i];
      const auto mean = static_cast<float>(sum / static_cast<double>(pixels));
      for (int64_t i = 0; i < length; i += channels) out[i] = (in[i] - mean) * factor + mean;
    }
  });
  c.SetOutput(0, CastTo(c.output_dtype(0), result));
}

}  // namespace

void AddColourOps(OpRegistry& ops) {
  ops.Add("RGBToHSV(images: T) -> (output: T) where T: type = float => {a}", RgbToHsv);
  ops.Add("HSVToRGB(images: T) -> (output: T) where T: type = float => {a}", HsvToRgb);
  ops.Add("AdjustHue(images: T, delta: float) -> (output: T) where T: type = float => {a}", AdjustHue);
  ops.Add("AdjustSaturation(images: T, scale: float) -> (output: T) where T: type = float => {a}",
          AdjustSaturation);
  ops.Add("AdjustContrastv2(images: T, contrast_factor: float) -> (output: T) where T: type = float => {a}",
          AdjustContrast);
}

}  // namespace runnel
