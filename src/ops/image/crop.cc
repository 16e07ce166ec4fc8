#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "kernels/cast.h"
#include "ops/arguments.h"
#include "ops/image/sampling.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

bool TakesNearest(const KernelSetup& setup) {
  return setup.attrs.Choice("method", {"bilinear", "nearest"}) == 1;
}

// The boxes of one call. A box is y, x, y, x, in fractions of its image's sides.
class Crops {
 public:
  Crops(const Tensor& boxes, const Tensor& owners, Shape images, bool takes_nearest)
      : boxes_(boxes.span<float>()),
        owners_(ReadIndices(owners)),
        images_(std::move(images)),
        takes_nearest_(takes_nearest) {
    Require((boxes_.empty() && count() == 0) || (boxes.shape() == Shape{count(), 4} && owners.rank() == 1),
            "boxes must be [n,4] and box_ind [n], but they are ", boxes.shape(), " and ", owners.shape());
    for (const int64_t owner : owners_) {
      if (owner >= 0 && owner < images_[0]) continue;
      throw OutOfRange("box_ind holds ", owner, ", which is not in [0, ", images_[0], ")");
    }
    Require(std::all_of(boxes_.begin(), boxes_.end(), [](float x) { return std::isfinite(x); }),
            "Boxes contains at least one element that is not finite");
  }

  int64_t count() const { return std::ssize(owners_); }
  int64_t owner(int64_t box) const { return owners_[box]; }
  int64_t ImageOffset(int64_t box) const { return owners_[box] * images_.Product(1, 4); }

  // Axis 0 is the height and 1 the width.
  std::vector<Tap> Taps(int64_t box, int axis, int64_t count) const {
    const float first = boxes_[4 * box + axis];
    const float last = boxes_[4 * box + axis + 2];
    const int64_t size = images_[1 + axis];
    const auto side = static_cast<float>(size - 1);
    const float step = (last - first) * side / static_cast<float>(count - 1);
    std::vector<Tap> taps(count);
    for (int64_t i = 0; i < count; ++i) {
      const float position =
          count > 1 ? first * side + static_cast<float>(i) * step : (first + last) / 2 * side;
      if (position >= 0 && position <= side) {
        taps[i] = Tap::At(takes_nearest_ ? std::round(position) : position, size);
      }
    }
    return taps;
  }

  const Tensor& CheckGradient(const Tensor& gradient) const {
    Require(CheckImages(gradient).dim(0) == count() && gradient.dim(3) == images_[3], "grads of shape ",
            gradient.shape(), " must have ", count(), " crops of ", images_[3], " channels");
    return gradient;
  }

 private:
  std::span<const float> boxes_;
  Dims owners_;
  Shape images_;
  bool takes_nearest_;
};

class CropAndResize : public Kernel {
 public:
  explicit CropAndResize(const KernelSetup& setup)
      : takes_nearest_(TakesNearest(setup)), outside_(setup.attrs.Float("extrapolation_value")) {}

  void Run(KernelContext& c) const override {
    const Tensor& images = CheckImages(c.input(0));
    const Crops crops(c.input(1), c.input(2), images.shape(), takes_nearest_);
    const Shape shape = ImagesOfSize(crops.count(), c.input(3), images.dim(3));
    float* out = c.Allocate(0, shape).mutable_data<float>();
    if (shape.elements() == 0) return;
    ParallelFor(crops.count(), 2.0 * shape.Product(1, 4), [&](int64_t begin, int64_t end) {
      for (int64_t box = begin; box < end; ++box) {
        const std::vector<Tap> columns = crops.Taps(box, 1, shape[2]);
        int64_t row = box * shape[1];
        for (const Tap& tap : crops.Taps(box, 0, shape[1])) {
          InterpolateRow(images, crops.owner(box), tap, columns, outside_, out + row++ * shape[2] * shape[3]);
        }
      }
    });
  }

 private:
  bool takes_nearest_;
  float outside_;
};

class ImageGradient : public Kernel {
 public:
  explicit ImageGradient(const KernelSetup& setup) : takes_nearest_(TakesNearest(setup)) {}

  void Run(KernelContext& c) const override {
    Tensor sums = Tensor::Zeros(DType::kFloat, WithRank(c.input(3), 1, "image_size").ToShape());
    const Crops crops(c.input(1), c.input(2), CheckImages(sums).shape(), takes_nearest_);
    const Tensor& gradient = crops.CheckGradient(c.input(0));
    for (int64_t box = 0; box < crops.count() && gradient.elements() > 0; ++box) {
      SpreadGradient(gradient.data<float>() + box * gradient.shape().Product(1, 4),
                     crops.Taps(box, 0, gradient.dim(1)), crops.Taps(box, 1, gradient.dim(2)), sums.dim(2),
                     sums.dim(3), sums.mutable_data<float>() + crops.ImageOffset(box));
    }
    c.SetOutput(0, CastTo(c.output_dtype(0), sums));
  }

 private:
  bool takes_nearest_;
};

// Moving one side of a box moves each sample by its share of the way between the two sides.
void AddToSides(double slope, int64_t sample, int64_t samples, int64_t size, float* sides) {
  const double share = samples > 1 ? static_cast<double>(sample) / static_cast<double>(samples - 1) : 0.5;
  sides[0] += static_cast<float>(slope * (1 - share) * (size - 1));
  sides[2] += static_cast<float>(slope * share * (size - 1));
}

class BoxGradient : public Kernel {
 public:
  explicit BoxGradient(const KernelSetup& setup) { setup.attrs.Choice("method", {"bilinear"}); }

  void Run(KernelContext& c) const override {
    const Tensor images = CastTo(DType::kFloat, CheckImages(c.input(1)));
    const Crops crops(c.input(2), c.input(3), images.shape(), false);
    const Tensor& gradient = crops.CheckGradient(c.input(0));
    float* sides = c.SetOutput(0, Tensor::Zeros(DType::kFloat, {crops.count(), 4})).mutable_data<float>();
    const float* dy = gradient.data<float>();
    for (int64_t box = 0; box < crops.count() && gradient.elements() > 0; ++box, sides += 4) {
      const float* image = images.data<float>() + crops.ImageOffset(box);
      const std::vector<Tap> rows = crops.Taps(box, 0, gradient.dim(1));
      const std::vector<Tap> columns = crops.Taps(box, 1, gradient.dim(2));
      for (int64_t y = 0; y < gradient.dim(1); ++y) {
        for (int64_t x = 0; x < gradient.dim(2); ++x, dy += gradient.dim(3)) {
          if (rows[y].lower < 0 || columns[x].lower < 0) continue;
          const auto [down, across] = Slopes(image, images.shape(), rows[y], columns[x], dy);
          AddToSides(down, y, gradient.dim(1), images.dim(1), sides);
          AddToSides(across, x, gradient.dim(2), images.dim(2), sides + 1);
        }
      }
    }
  }

 private:
  // How the loss changes as one sample moves down, and across, by a pixel.
  static std::pair<double, double> Slopes(const float* image, const Shape& shape, const Tap& y, const Tap& x,
                                          const float* dy) {
    double down = 0;
    double across = 0;
    for (int64_t i = 0; i < shape[3]; ++i) {
      const auto at = [&](int64_t row, int64_t column) {
        return image[(row * shape[2] + column) * shape[3] + i];
      };
      down += dy[i] * std::lerp(at(y.upper, x.lower) - at(y.lower, x.lower),
                                at(y.upper, x.upper) - at(y.lower, x.upper), x.weight);
      across += dy[i] * std::lerp(at(y.lower, x.upper) - at(y.lower, x.lower),
                                  at(y.upper, x.upper) - at(y.upper, x.lower), y.weight);
    }
    return {down, across};
  }
};

}  // namespace

void AddCropOps(OpRegistry& ops) {
  ops.Add<CropAndResize>(
      "CropAndResize(image: T, boxes: float, box_ind: int32, crop_size: int32) -> (crops: float) "
      "where T: type, method: string = 'bilinear', extrapolation_value: float = 0 => {b[0] *d a[3]}");
  ops.Add<ImageGradient>(
      "CropAndResizeGradImage(grads: float, boxes: float, box_ind: int32, image_size: int32) -> (output: T) "
      "where T: type, method: string = 'bilinear' => {*d}");
  ops.Add<BoxGradient>(
      "CropAndResizeGradBoxes(grads: float, image: T, boxes: float, box_ind: int32) -> (output: float) "
      "where T: type, method: string = 'bilinear' => {c}");
}

}  // namespace runnel
