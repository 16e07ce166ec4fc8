// Drawing boxes on images, and cutting them out.

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "kernels/cast.h"
#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/random/distributions.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// Truncates. NaN, and whatever is too large to convert, lands far outside every image.
int64_t ToPixel(float position) {
  constexpr float kFar = 0x1p60F;
  return static_cast<int64_t>(position > -kFar ? std::min(position, kFar) : -kFar);
}

Tensor Palette(const KernelContext& c, int64_t channels) {
  if (c.num_inputs() > 2) {
    const Tensor& given = WithRank(c.input(2), 2, "colors");
    Require(given.dim(1) >= channels, "colors must have equal or more channels than the images, which have ",
            channels);
    if (given.elements() > 0) return given;
  }
  if (channels == 1) return Tensor::Of<float>({1, 1}, {1});
  // Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia.
  return Tensor::Of<float>({10, 4}, {1,   1,   0, 1, 0,   0, 1, 1, 1, 0, 0,   1, 0, 1, 0, 1, 0.5, 0, 0.5, 1,
                                     0.5, 0.5, 0, 1, 0.5, 0, 0, 1, 0, 0, 0.5, 1, 0, 1, 1, 1, 1,   0, 1,   1});
}

void DrawBoundingBoxes(KernelContext& c) {
  Tensor canvas = CastTo(DType::kFloat, WithRank(c.input(0), 4, "images")).Clone();
  const Tensor& boxes = WithRank(c.input(1), 3, "boxes");
  const int64_t height = canvas.dim(1);
  const int64_t width = canvas.dim(2);
  const int64_t channels = canvas.dim(3);
  Require(boxes.dim(0) == canvas.dim(0) && boxes.dim(2) == 4, "boxes must have shape [", canvas.dim(0),
          ",n,4], not ", boxes.shape());
  Require(channels == 1 || channels == 3 || channels == 4, "Channel depth should be either 1, 3 or 4, not ",
          channels);
  const Tensor palette = Palette(c, channels);
  for (int64_t i = 0; i < boxes.elements() / 4 && canvas.elements() > 0; ++i) {
    const float* box = boxes.data<float>() + 4 * i;
    const auto edge = [&](int k) { return ToPixel(box[k] * static_cast<float>(canvas.dim(1 + k % 2) - 1)); };
    const int64_t top = edge(0), left = edge(1), bottom = edge(2), right = edge(3);
    if (top > bottom || left > right) continue;
    const float* colour = palette.data<float>() + i % boxes.dim(1) % palette.dim(0) * palette.dim(1);
    float* image = canvas.mutable_data<float>() + i / boxes.dim(1) * height * width * channels;
    const auto fill = [&](int64_t y0, int64_t x0, int64_t y1, int64_t x1) {
      for (int64_t y = std::max<int64_t>(y0, 0); y <= std::min(y1, height - 1); ++y) {
        for (int64_t x = std::max<int64_t>(x0, 0); x <= std::min(x1, width - 1); ++x) {
          std::copy_n(colour, channels, image + (y * width + x) * channels);
        }
      }
    };
    for (const int64_t y : {top, bottom}) fill(y, left, y, right);
    for (const int64_t x : {left, right}) fill(top, x, bottom, x);
  }
  c.SetOutput(0, CastTo(c.output_dtype(0), canvas));
}

class ExtractGlimpse : public Kernel {
 public:
  explicit ExtractGlimpse(const KernelSetup& setup)
      : centred_(setup.attrs.Bool("centered")),
        normalized_(setup.attrs.Bool("normalized")),
        offsets_middle_(setup.op == "ExtractGlimpse" || (centred_ && normalized_)),
        noise_(Noise(setup.attrs.Choice("noise", {"", "uniform", "gaussian", "zero"}))) {
    const bool is_uniform = setup.attrs.Bool("uniform_noise");
    if (noise_ == Noise::kUnset) noise_ = is_uniform ? Noise::kUniform : Noise::kGaussian;
    Require(!is_uniform || noise_ == Noise::kUniform,
            "uniform_noise and noise could not be specified at the same time; set uniform_noise to false");
  }

  void Run(KernelContext& c) const override {
    const Tensor& images = WithRank(c.input(0), 4, "input");
    const Dims size = ReadIndexVector(c.input(1), "size");
    Require(size.size() == 2, "size must be a vector of 2 elements, but it is ", size);
    Require(c.input(2).shape() == Shape{images.dim(0), 2}, "offsets must have shape [", images.dim(0),
            ",2], not ", c.input(2).shape());
    const int64_t channels = images.dim(3);
    Tensor& out = c.SetOutput(0, Tensor::Zeros(DType::kFloat, {images.dim(0), size[0], size[1], channels}));
    if (out.elements() == 0 || images.elements() == 0) return;
    const Shape one = images.shape().Sub(1, 4);
    for (int64_t i = 0; i < images.dim(0); ++i) {
      int64_t from[2], to[2], count[2];
      for (int axis = 0; axis < 2; ++axis) {
        const int64_t start = Start(c.input(2).data<float>()[2 * i + axis], one[axis], size[axis]);
        from[axis] = std::max<int64_t>(start, 0);
        to[axis] = from[axis] - start;
        count[axis] = std::min(start + size[axis], one[axis]) - from[axis];
      }
      const int64_t first = i * size[0] * size[1] * channels;
      if (noise_ != Noise::kZero && (count[0] < size[0] || count[1] < size[1])) {
        const Tensor noise = NoiseLike(images.View(i * one.elements(), one), out.shape().Sub(1, 4));
        CopyElements(noise, 0, out, first, noise.elements());
      }
      if (count[0] <= 0 || count[1] <= 0) continue;
      CopyRows(count[0], count[1] * channels, images, ((i * one[0] + from[0]) * one[1] + from[1]) * channels,
               one[1] * channels, out, first + (to[0] * size[1] + to[1]) * channels, size[1] * channels);
    }
  }

 private:
  enum class Noise : uint8_t { kUnset, kUniform, kGaussian, kZero };

  int64_t Start(float offset, float side, float size) const {
    if (normalized_) offset *= side;
    if (centred_) offset = (offsets_middle_ ? offset / 2 : offset) + side / 2;
    return ToPixel(offsets_middle_ ? offset - size / 2 : offset);
  }

  // Uniform over the image's range, or else normal with each channel's mean and spread, within its range.
  Tensor NoiseLike(const Tensor& image, const Shape& shape) const {
    const bool is_uniform = noise_ == Noise::kUniform;
    Tensor noise(DType::kFloat, shape);
    (is_uniform ? FillUniform : FillNormal)(Philox{RandomId()}, noise);
    const std::span<const float> in = image.span<float>();
    const std::span<float> out = noise.mutable_span<float>();
    const size_t groups = is_uniform ? 1 : shape[2];
    const double count = static_cast<double>(in.size()) / static_cast<double>(groups);
    for (size_t group = 0; group < groups; ++group) {
      double low = in[group], high = low, mean = 0, variance = 0;
      for (size_t i = group; i < in.size(); i += groups) {
        low = std::min<double>(low, in[i]);
        high = std::max<double>(high, in[i]);
        mean += in[i] / count;
      }
      for (size_t i = group; i < in.size(); i += groups) variance += (in[i] - mean) * (in[i] - mean) / count;
      for (size_t i = group; i < out.size(); i += groups) {
        out[i] = is_uniform ? low + out[i] * (high - low)
                            : std::clamp(mean + out[i] * std::sqrt(variance), low, high);
      }
    }
    return noise;
  }

  bool centred_;
  bool normalized_;
  // Whether an offset is that of the glimpse's middle, and not of its corner.
  bool offsets_middle_;
  Noise noise_;
};

}  // namespace

#define RUNNEL_GLIMPSE(name)                                                                           \
  name "(input: float, size: int32, offsets: float) -> (glimpse: float) where centered: bool = true, " \
       "normalized: bool = true, uniform_noise: bool = true, noise: string = 'uniform' => {a[0] *b a[3]}"

void AddBoxOps(OpRegistry& ops) {
  ops.Add("DrawBoundingBoxes(images: T, boxes: float) -> (output: T) where T: type = float => {a}",
          DrawBoundingBoxes);
  ops.Add(
      "DrawBoundingBoxesV2(images: T, boxes: float, colors: float) -> (output: T) where T: type = float "
      "=> {a}",
      DrawBoundingBoxes);
  ops.Add<ExtractGlimpse>(RUNNEL_GLIMPSE("ExtractGlimpse"));
  ops.Add<ExtractGlimpse>(RUNNEL_GLIMPSE("ExtractGlimpseV2"));
}

}  // namespace runnel
