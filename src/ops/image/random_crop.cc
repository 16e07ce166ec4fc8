#include <algorithm>
#include <cmath>
#include <optional>

#include "kernels/cast.h"
#include "ops/arguments.h"
#include "ops/random/random_kernel.h"
#include "ops/random/words.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

struct Rectangle {
  float Area() const { return static_cast<float>((bottom - top) * (right - left)); }

  bool Covers(const Rectangle& object, float fraction) const {
    const int64_t height = std::max<int64_t>(std::min(bottom, object.bottom) - std::max(top, object.top), 0);
    const int64_t width = std::max<int64_t>(std::min(right, object.right) - std::max(left, object.left), 0);
    return object.Area() >= 1 && static_cast<float>(height * width) / object.Area() >= fraction;
  }

  int64_t top, left, bottom, right;
};

std::vector<float> ReadRange(const KernelSetup& setup, std::string_view name, float most) {
  const std::vector<float>& range = setup.attrs.Floats(name);
  Require(range.size() == 2 && range[0] > 0 && range[1] > 0 && range[0] <= most && range[1] <= most, name,
          " must be two numbers in (0, ", most, "]");
  return range;
}

// Draws crops until one covers enough of an object, and failing that takes the whole image. It draws and
// rounds as TensorFlow does, so that a seed gives the same crop.
class SampleCrop : public RandomKernel {
 public:
  explicit SampleCrop(const KernelSetup& setup)
      : RandomKernel(setup, 3),
        aspects_(ReadRange(setup, "aspect_ratio_range", 1e9)),
        areas_(ReadRange(setup, "area_range", 1)),
        attempts_(setup.attrs.Int("max_attempts")),
        coverage_(setup.input_types.size() == 2 ? setup.attrs.Float("min_object_covered") : 0),
        needs_objects_(!setup.attrs.Bool("use_image_if_no_bounding_boxes")) {
    Require(attempts_ > 0 && attempts_ <= INT32_MAX, "max_attempts must be a positive int32, not ",
            attempts_);
  }

  void Run(KernelContext& c) const override {
    const Dims size = ReadIndexVector(c.input(0), "image_size");
    Require(size.size() == 3 && std::min(size[0], size[1]) >= 0 && std::max(size[0], size[1]) < INT32_MAX,
            "image_size must contain 3 elements, of which the first two are sizes below 2^31, but it is ",
            size);
    const float coverage =
        c.num_inputs() > 2 ? WithRank(c.input(2), 0, "min_object_covered").scalar<float>() : coverage_;
    Require(coverage >= 0, "Min object covered must be non-negative, but it is ", coverage);
    const Rectangle image{0, 0, size[0], size[1]};
    const std::vector<Rectangle> objects = Objects(WithRank(c.input(1), 3, "bounding_boxes"), image);
    WordReader words(Take(c, attempts_));
    Rectangle crop = image;
    for (int64_t attempt = 0; attempt < attempts_; ++attempt) {
      const std::optional<Rectangle> drawn = Draw(words, size[0], size[1]);
      if (!drawn.has_value()) continue;
      const Rectangle found = *drawn;
      if (std::none_of(objects.begin(), objects.end(), [&](auto& x) { return found.Covers(x, coverage); }))
        continue;
      crop = found;
      break;
    }
    c.SetOutput(0, CastTo(c.output_dtype(0), Tensor::Vector<int64_t>({crop.top, crop.left, 0})));
    c.SetOutput(1, CastTo(c.output_dtype(1),
                          Tensor::Vector<int64_t>({crop.bottom - crop.top, crop.right - crop.left, -1})));
    const auto share = [&](float at, int axis) { return at / static_cast<float>(size[axis]); };
    c.SetOutput(2, Tensor::Of<float>({1, 1, 4}, {share(crop.top, 0), share(crop.left, 1),
                                                 share(crop.bottom, 0), share(crop.right, 1)}));
  }

 private:
  std::vector<Rectangle> Objects(const Tensor& boxes, const Rectangle& image) const {
    Require(boxes.dim(2) == 4, "bounding boxes must have shape [batch,n,4], not ", boxes.shape());
    std::vector<Rectangle> objects;
    for (int64_t first = 0; first < boxes.elements(); first += 4) {
      const auto edge = [&](int k) {
        const float at = boxes.data<float>()[first + k];
        Require(at >= 0 && at <= 1, "All bounding box coordinates must be in [0.0, 1.0], but one is ", at);
        return static_cast<int64_t>(at * static_cast<float>(k % 2 == 0 ? image.bottom : image.right));
      };
      objects.push_back({edge(0), edge(1), edge(2), edge(3)});
    }
    if (!objects.empty()) return objects;
    Require(!needs_objects_,
            "No bounding boxes provided as input; give one, or use_image_if_no_bounding_boxes");
    return {image};
  }

  std::optional<Rectangle> Draw(WordReader& words, int64_t rows, int64_t columns) const {
    const float aspect = UnitInterval<float>(words.Take(1)) * (aspects_[1] - aspects_[0]) + aspects_[0];
    if (rows == 0 || columns == 0 || aspect <= 0 || areas_[0] > areas_[1]) return std::nullopt;
    const auto below = [&](int64_t limit) { return limit > 0 ? *words.Take(1) % limit : 0; };
    const auto rounded = [](float x) -> int64_t { return std::lrint(std::min(x, 0x1p31F)); };
    const auto width_of = [&](int64_t height) { return rounded(static_cast<float>(height) * aspect); };
    const auto area_of = [&](int64_t height) { return static_cast<float>(height * width_of(height)); };
    const float least = areas_[0] * static_cast<float>(columns) * static_cast<float>(rows);
    const float most = areas_[1] * static_cast<float>(columns) * static_cast<float>(rows);

    int64_t tallest = rounded(std::sqrt(most / aspect));
    if (width_of(tallest) > columns) {
      tallest = static_cast<int64_t>((static_cast<double>(columns) + 0.5 - 1e-7) / aspect);
      if (width_of(tallest) > columns) --tallest;
    }
    tallest = std::min(tallest, rows);
    int64_t height = std::min(rounded(std::sqrt(least / aspect)), tallest);
    if (height < tallest) height += below(tallest - height + 1);
    // Rounding the width may have left the area just outside its range.
    if (area_of(height) < least) ++height;
    if (area_of(height) > most) --height;
    const int64_t width = width_of(height);
    const bool fits = height > 0 && height <= rows && width > 0 && width <= columns;
    if (!fits || area_of(height) < least || area_of(height) > most) return std::nullopt;
    const int64_t top = below(rows - height);
    const int64_t left = below(columns - width);
    return Rectangle{top, left, top + height, left + width};
  }

  std::vector<float> aspects_;
  std::vector<float> areas_;
  int64_t attempts_;
  float coverage_;
  bool needs_objects_;
};

}  // namespace

#define RUNNEL_SAMPLE_CROP(name, inputs, attrs)                                                              \
  name "(image_size: T, bounding_boxes: float" inputs ") -> (begin: T, size: T, bboxes: float) where " attrs \
       ", T: type, aspect_ratio_range: list(float) = [0.75, 1.33], area_range: list(float) = [0.05, 1], "    \
       "max_attempts: int = 100, use_image_if_no_bounding_boxes: bool = false => {3} {3} {1 1 4}"

void AddRandomCropOps(OpRegistry& ops) {
  ops.Add<SampleCrop>(RUNNEL_SAMPLE_CROP("stateful SampleDistortedBoundingBox", "",
                                         "seed: int = 0, seed2: int = 0, min_object_covered: float = 0.1"));
  ops.Add<SampleCrop>(RUNNEL_SAMPLE_CROP("stateful SampleDistortedBoundingBoxV2",
                                         ", min_object_covered: float", "seed: int = 0, seed2: int = 0"));
  ops.Add<SampleCrop>(RUNNEL_SAMPLE_CROP("StatelessSampleDistortedBoundingBox",
                                         ", min_object_covered: float, seed: Tseed", "Tseed: type"));
}

}  // namespace runnel
