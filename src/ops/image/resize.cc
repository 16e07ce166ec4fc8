#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "kernels/cast.h"
#include "kernels/copy.h"
#include "kernels/reduce.h"
#include "kernels/scatter.h"
#include "ops/arguments.h"
#include "ops/image/sampling.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

class ResizeKernel : public Kernel {
 public:
  explicit ResizeKernel(const KernelSetup& setup) : grid_(setup.attrs) {}

 protected:
  std::vector<Tap> LinearTaps(int64_t from, int64_t to) const {
    std::vector<Tap> taps(to);
    for (int64_t i = 0; i < to; ++i) taps[i] = grid_.LinearTap(i, from, to);
    return taps;
  }

  // For each pixel of a resized image, the number of the nearest in the original.
  Dims NearestPixels(const Shape& original, const Shape& resized) const {
    const auto nearest = [&](int axis, int64_t i) {
      const float position = grid_.Position(i, original[axis], resized[axis]);
      return Tap::At(grid_.aligns_corners ? std::round(position) : position, original[axis]).lower;
    };
    Dims pixels(resized[1] * resized[2]);
    for (int64_t x = 0; x < resized[2]; ++x) pixels[x] = nearest(2, x);
    for (int64_t y = resized[1] - 1; y >= 0; --y) {
      const int64_t row_start = nearest(1, y) * original[2];
      for (int64_t x = 0; x < resized[2]; ++x) pixels[y * resized[2] + x] = row_start + pixels[x];
    }
    return pixels;
  }

 private:
  ResizeGrid grid_;
};

class ResizeBilinear : public ResizeKernel {
 public:
  using ResizeKernel::ResizeKernel;

  void Run(KernelContext& c) const override {
    const Tensor& images = CheckImages(c.input(0));
    const int64_t channels = images.dim(3);
    const Shape shape = ImagesOfSize(images.dim(0), c.input(1), channels);
    if (shape == images.shape()) return void(c.SetOutput(0, CastTo(DType::kFloat, images)));
    float* out = c.Allocate(0, shape).mutable_data<float>();
    if (shape.elements() == 0) return;
    const std::vector<Tap> rows = LinearTaps(images.dim(1), shape[1]);
    const std::vector<Tap> columns = LinearTaps(images.dim(2), shape[2]);
    ParallelFor(shape[0] * shape[1], 2.0 * shape[2] * channels, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        InterpolateRow(images, row / shape[1], rows[row % shape[1]], columns, 0,
                       out + row * shape[2] * channels);
      }
    });
  }
};

class ResizeBilinearGrad : public ResizeKernel {
 public:
  using ResizeKernel::ResizeKernel;

  void Run(KernelContext& c) const override {
    const Tensor& gradient = WithRank(c.input(0), 4, "grads");
    const Shape& shape = CheckImages(c.input(1)).shape();
    const int64_t channels = shape[3];
    Require(gradient.dim(0) == shape[0] && gradient.dim(3) == channels, "grads of shape ", gradient.shape(),
            " must have the batch size and channels of the original images, ", shape);
    Tensor sums = Tensor::Zeros(DType::kFloat, shape);
    if (gradient.elements() > 0) {
      const std::vector<Tap> rows = LinearTaps(shape[1], gradient.dim(1));
      const std::vector<Tap> columns = LinearTaps(shape[2], gradient.dim(2));
      for (int64_t image = 0; image < shape[0]; ++image) {
        SpreadGradient(gradient.data<float>() + image * gradient.shape().Product(1, 4), rows, columns,
                       shape[2], channels, sums.mutable_data<float>() + image * shape.Product(1, 4));
      }
    }
    c.SetOutput(0, CastTo(c.output_dtype(0), sums));
  }
};

class ResizeNearest : public ResizeKernel {
 public:
  using ResizeKernel::ResizeKernel;

  void Run(KernelContext& c) const override {
    const Tensor& images = CheckImages(c.input(0));
    Tensor& out = c.Allocate(0, ImagesOfSize(images.dim(0), c.input(1), images.dim(3)));
    if (out.elements() == 0) return;
    GatherRows(images, images.dim(0), images.shape().Product(1, 3), images.dim(3),
               NearestPixels(images.shape(), out.shape()), out);
  }
};

class ResizeNearestGrad : public ResizeKernel {
 public:
  using ResizeKernel::ResizeKernel;

  void Run(KernelContext& c) const override {
    const Tensor& gradient = WithRank(c.input(0), 4, "grads");
    const Shape shape = ImagesOfSize(gradient.dim(0), c.input(1), gradient.dim(3));
    Tensor& sums = c.SetOutput(0, Tensor::Zeros(gradient.dtype(), shape));
    if (gradient.elements() == 0) return;
    const BinaryLoop add = FindReducer(Reduction::kSum, gradient.dtype()).combine;
    Dims targets = NearestPixels(shape, gradient.shape());
    const Shape one_image = gradient.shape().Sub(1, 4);
    for (int64_t image = 0; image < shape[0]; ++image) {
      ScatterRows(add, gradient.View(image * one_image.elements(), one_image), {}, targets, shape[3], sums);
      for (int64_t& target : targets) target += shape[1] * shape[2];
    }
  }
};

}  // namespace

#define RUNNEL_RESIZE(ports) \
  ports " where T: type, align_corners: bool = false, half_pixel_centers: bool = false"

void AddResizeOps(OpRegistry& ops) {
  ops.Add<ResizeBilinear>(RUNNEL_RESIZE(
      "ResizeBilinear(images: T, size: int32) -> (resized_images: float)") " => {a[0] *b a[3]}");
  ops.Add<ResizeBilinearGrad>(RUNNEL_RESIZE(
      "ResizeBilinearGrad(grads: float, original_image: T) -> (output: T)") " => {a[0] b[1:3] a[3]}");
  ops.Add<ResizeNearest>(RUNNEL_RESIZE(
      "ResizeNearestNeighbor(images: T, size: int32) -> (resized_images: T)") " => {a[0] *b a[3]}");
  ops.Add<ResizeNearestGrad>(
      RUNNEL_RESIZE("ResizeNearestNeighborGrad(grads: T, size: int32) -> (output: T)") " => {a[0] *b a[3]}");
}

}  // namespace runnel
