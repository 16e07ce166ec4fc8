#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "kernels/cast.h"
#include "ops/arguments.h"
#include "ops/image/sampling.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

enum class Border : uint8_t { kConstant, kReflect, kWrap, kNearest };

// Where a position outside [0, size - 1] reads from.
float Folded(float at, float size, Border border) {
  const float last = size - 1;
  if (border == Border::kConstant || (at >= 0 && at <= last)) return at;
  if (last <= 0) return 0;
  if (border == Border::kReflect) {
    const float within = std::fmod(at, 2 * size);
    at = at < 0 ? (within < -size ? within + 2 * size : -within - 1)
                : (within >= size ? 2 * size - within - 1 : within);
  } else if (border == Border::kWrap) {
    // TensorFlow counts the turns in lengths of `last`, but takes each off as `size`.
    at -= size * (std::trunc(at / last) - (at < 0 ? 1.0F : 0.0F));
  }
  return std::clamp(at, 0.0F, last);
}

class ProjectiveTransform : public Kernel {
 public:
  explicit ProjectiveTransform(const KernelSetup& setup)
      : blends_(setup.attrs.Choice("interpolation", {"NEAREST", "BILINEAR"}) == 1),
        border_(Border(setup.attrs.Choice("fill_mode", {"CONSTANT", "REFLECT", "WRAP", "NEAREST"}))) {}

  void Run(KernelContext& c) const override {
    const Tensor& images = WithRank(c.input(0), 4, "the images");
    const Tensor& transforms = WithRank(c.input(1), 2, "transforms");
    Require((transforms.dim(0) == 1 || transforms.dim(0) == images.dim(0)) && transforms.dim(1) == 8,
            "Input transform should be num_images x 8 or 1 x 8, but has shape ", transforms.shape());
    const Shape shape = ImagesOfSize(images.dim(0), c.input(2), images.dim(3));
    const Tensor fill = c.num_inputs() > 3 ? WithRank(c.input(3), 0, "fill_value") : Tensor::Scalar(0.0F);
    const DType dtype = images.dtype();
    const DType wide = PlainSize(dtype) < 4 || dtype == DType::kFloat ? DType::kFloat : DType::kDouble;
    Tensor result(wide, shape);
    if (shape.elements() > 0) {
      Dispatch<NativeFloatTypes>(wide, [&]<class T>() {
        Project(CastTo(wide, images), transforms, CastTo(wide, CastTo(dtype, fill)).scalar<T>(), result);
      });
    }
    c.SetOutput(0, CastTo(dtype, result));
  }

 private:
  template <class T>
  void Project(const Tensor& images, const Tensor& transforms, T fill, Tensor& result) const {
    const int64_t rows = result.dim(1);
    const int64_t columns = result.dim(2);
    const int64_t channels = result.dim(3);
    const int64_t height = images.dim(1);
    const int64_t width = images.dim(2);
    const std::vector<T> outside(channels, fill);
    ParallelFor(result.dim(0) * rows, 4.0 * columns * (channels + 4), [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        const T* image = images.data<T>() + line / rows * height * width * channels;
        const auto pixel = [&](double y, double x) {
          if (!(y >= 0 && y < height && x >= 0 && x < width)) return outside.data();
          return image + (static_cast<int64_t>(y) * width + static_cast<int64_t>(x)) * channels;
        };
        const float* m = transforms.data<float>() + (transforms.dim(0) == 1 ? 0 : line / rows * 8);
        T* out = result.mutable_data<T>() + line * columns * channels;
        const auto row = static_cast<float>(line % rows);
        for (int64_t i = 0; i < columns; ++i, out += channels) {
          const auto column = static_cast<float>(i);
          const float depth = m[6] * column + m[7] * row + 1;
          const float x = Folded((m[0] * column + m[1] * row + m[2]) / depth, width, border_);
          const float y = Folded((m[3] * column + m[4] * row + m[5]) / depth, height, border_);
          if (depth == 0 || !blends_) {
            std::copy_n(depth == 0 ? outside.data() : pixel(std::round(y), std::round(x)), channels, out);
            continue;
          }
          const float top = std::floor(y);
          const float left = std::floor(x);
          const T* corners[] = {pixel(top, left), pixel(top, left + 1), pixel(top + 1, left),
                                pixel(top + 1, left + 1)};
          for (int64_t k = 0; k < channels; ++k) {
            const auto across = [&](const T* a, const T* b) {
              return (left + 1 - x) * static_cast<float>(a[k]) + (x - left) * static_cast<float>(b[k]);
            };
            out[k] =
                (top + 1 - y) * across(corners[0], corners[1]) + (y - top) * across(corners[2], corners[3]);
          }
        }
      }
    });
  }

  bool blends_;
  Border border_;
};

}  // namespace

void AddProjectionOps(OpRegistry& ops) {
  ops.Add<ProjectiveTransform>(
      "ImageProjectiveTransformV2(images: dtype, transforms: float, output_shape: int32) "
      "-> (transformed_images: dtype) where dtype: type, interpolation: string, "
      "fill_mode: string = 'CONSTANT' => {a[0] *c a[3]}");
  ops.Add<ProjectiveTransform>(
      "ImageProjectiveTransformV3(images: dtype, transforms: float, output_shape: int32, fill_value: float) "
      "-> (transformed_images: dtype) where dtype: type, interpolation: string, "
      "fill_mode: string = 'CONSTANT' => {a[0] *c a[3]}");
}

}  // namespace runnel
