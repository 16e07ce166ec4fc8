// Pooling and resizing, which keep a tensor's range.

#include <cmath>

#include "kernels/cast.h"
#include "kernels/dnn/pooling.h"
#include "ops/arguments.h"
#include "ops/image/sampling.h"
#include "ops/nn/image_attrs.h"
#include "ops/quantized/code_loops.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

template <PoolKind kKind>
class QuantizedPool : public Kernel {
 public:
  explicit QuantizedPool(const KernelSetup& setup)
      : layout_(setup.attrs),
        window_(setup.attrs, layout_),
        sizes_(SpatialSteps(layout_.AxisValues(setup.attrs.Ints("ksize"), "ksize"), "ksize")),
        strides_(SpatialSteps(layout_.AxisValues(setup.attrs.Ints("strides"), "strides"), "strides")) {
    CheckDType(setup.input_types[0].dtype, {DType::kQUInt8, DType::kQInt8});
  }

  void Run(KernelContext& c) const override {
    const CodeRange range = CodeRange::Of(c, 0, 1);
    const Tensor& input = WithRank(c.input(0), 4, "input");
    const Window window = window_.Place(input.shape(), sizes_, strides_);
    // Float's error in an average must not hide a tie, which goes to the even code, as in TensorFlow's oneDNN
    // kernel. Adding `kGrain` rounds to 2^-12: coarser than that error, and finer than a small window's step.
    constexpr float kGrain = 3072;
    const bool is_small = kKind == PoolKind::kMax || window.Taps() <= 2048;
    const Tensor codes = CastTo(is_small ? DType::kFloat : DType::kDouble,
                                MapCodes<ByteCodeTypes>(input, [](float code) { return code; }));
    Tensor pooled(codes.dtype(), OutputShape(window, 4, codes.dim(3)));
    PoolImages(kKind, window, codes, pooled);
    pooled = CastTo(DType::kFloat, pooled);
    Tensor rounded(range.type.storage, pooled.shape());
    Dispatch<ByteCodeTypes>(rounded.dtype(), [&]<class Code>() {
      ParallelMap(pooled.data<float>(), pooled.elements(), rounded.mutable_data<Code>(),
                  [grain = is_small ? kGrain : 0](float x) {
                    return Saturate<Code>(std::nearbyint(x + grain) - grain);
                  });
    });
    SetQuantizedOutputs(c, rounded, range);
  }

 private:
  ImageLayout layout_;
  WindowAttrs window_;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> strides_;
};

// Two neighbours in a row of an image.
using Neighbours = std::pair<double, double>;

double Interpolate(Neighbours top, Neighbours bottom, double across, double down) {
  return std::lerp(std::lerp(top.first, top.second, across), std::lerp(bottom.first, bottom.second, across),
                   down);
}

// For 8-bit codes, in TensorFlow's fixed point, whose every division truncates.
double InterpolateBytes(Neighbours top, Neighbours bottom, double across, double down) {
  constexpr int kOne = 1 << 7;
  const auto fixed = [](double weight) { return static_cast<int>(weight * kOne); };
  const auto along = [&](Neighbours row) {
    return static_cast<int>(row.first * kOne + (row.second - row.first) * fixed(across));
  };
  const int rounded = (along(top) + (along(bottom) - along(top)) / kOne * fixed(down) + kOne / 2) / kOne;
  return rounded;
}

class QuantizedResize : public Kernel {
 public:
  explicit QuantizedResize(const KernelSetup& setup) : grid_(setup.attrs) {}

  void Run(KernelContext& c) const override {
    const Tensor& given = CheckImages(c.input(0));
    const bool is_float = given.dtype() == DType::kFloat;
    const Tensor images = CastTo(DType::kDouble, is_float ? given : ReadCodes(given));
    const Shape shape = ImagesOfSize(images.dim(0), c.input(1), images.dim(3));
    const auto interpolate = given.dtype() == DType::kQUInt8 ? InterpolateBytes : Interpolate;
    Tensor resized(DType::kDouble, shape);
    double* out = resized.mutable_data<double>();
    for (int64_t pixel = 0; pixel * shape[3] < shape.elements(); ++pixel) {
      const int64_t top = pixel / shape[2] / shape[1] * images.dim(1);
      const Tap y = grid_.LinearTap(pixel / shape[2] % shape[1], images.dim(1), shape[1]);
      const Tap x = grid_.LinearTap(pixel % shape[2], images.dim(2), shape[2]);
      for (int64_t channel = 0; channel < shape[3]; ++channel) {
        const auto line = [&](int64_t row) {
          const double* start = images.data<double>() + (top + row) * images.dim(2) * shape[3] + channel;
          return std::pair(start[x.lower * shape[3]], start[x.upper * shape[3]]);
        };
        const double value = interpolate(line(y.lower), line(y.upper), x.weight, y.weight);
        *out++ = is_float ? value : std::round(value);
      }
    }
    c.SetOutput(0, is_float ? CastTo(DType::kFloat, resized) : WriteCodes(given.dtype(), resized));
    c.SetOutput(1, WithRank(c.input(2), 0, "min"));
    c.SetOutput(2, WithRank(c.input(3), 0, "max"));
  }

 private:
  ResizeGrid grid_;
};

}  // namespace

#define POOL                                                                                                 \
  "Pool(input: T, min_input: float, max_input: float) -> (output: T, min_output: float, max_output: float) " \
  "where T: type, ksize: list(int), strides: list(int), padding: string"

void AddQuantizedImageOps(OpRegistry& ops) {
  ops.Add<QuantizedPool<PoolKind::kMax>>("QuantizedMax" POOL, shapes::Pool);
  ops.Add<QuantizedPool<PoolKind::kAverage>>("QuantizedAvg" POOL, shapes::Pool);
  ops.Add<QuantizedResize>(
      "QuantizedResizeBilinear(images: T, size: int32, min: float, max: float) -> (resized_images: T, "
      "out_min: float, out_max: float) where T: type, align_corners: bool = false, "
      "half_pixel_centers: bool = false => {a[0] *b a[3]} {}");
}

}  // namespace runnel
