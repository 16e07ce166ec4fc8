#include <algorithm>
#include <cmath>
#include <limits>
#include <queue>

#include "base/parallel.h"
#include "kernels/cast.h"
#include "ops/arguments.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

struct Box {
  // Either pair of opposite corners, as y, x, y, x.
  explicit Box(const float* corners)
      : top(std::min(corners[0], corners[2])),
        left(std::min(corners[1], corners[3])),
        bottom(std::max(corners[0], corners[2])),
        right(std::max(corners[1], corners[3])) {}

  float Area() const { return (bottom - top) * (right - left); }

  // Intersection over union.
  float Overlap(const Box& other) const {
    if (Area() <= 0 || other.Area() <= 0) return 0;
    const float shared = std::max(std::min(bottom, other.bottom) - std::max(top, other.top), 0.0F) *
                         std::max(std::min(right, other.right) - std::max(left, other.left), 0.0F);
    return shared / (Area() + other.Area() - shared);
  }

  float top, left, bottom, right;
};

struct Candidate {
  // The higher score comes out of the queue first, and of equals the earlier box.
  bool operator<(const Candidate& other) const {
    return score != other.score ? score < other.score : index > other.index;
  }

  float score;
  int64_t index;
  // How many of the chosen boxes its score already allows for.
  size_t compared = 0;
};

struct Limits {
  int64_t count;
  float overlap;
  float score;
  // If positive, overlap lowers a score along a Gaussian of this width, and `overlap` plays no part.
  float sigma;
};

// The overlap of two boxes by their numbers, where the boxes lie `stride` floats apart.
auto OverlapsOf(const float* boxes, int64_t stride) {
  return [=](int64_t a, int64_t b) { return Box(boxes + stride * a).Overlap(Box(boxes + stride * b)); };
}

template <class Overlaps>
std::vector<Candidate> Choose(const Overlaps& overlap_of, std::span<const float> scores,
                              const Limits& limits) {
  std::priority_queue<Candidate> queue;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    if (scores[i] > limits.score) queue.push({scores[i], i});
  }
  std::vector<Candidate> chosen;
  while (!queue.empty() && std::ssize(chosen) < limits.count) {
    Candidate best = queue.top();
    queue.pop();
    const float queued_score = best.score;
    for (size_t i = chosen.size(); i > best.compared && best.score > limits.score; --i) {
      const float overlap = overlap_of(best.index, chosen[i - 1].index);
      if (limits.sigma > 0) {
        best.score *= std::exp(-0.5F / limits.sigma * overlap * overlap);
      } else if (overlap > limits.overlap) {
        best.score = limits.score;
      } else if (!std::isfinite(overlap)) {
        // TensorFlow weighs the score even then, as for the NaN of two empty boxes.
        best.score *= std::isnan(overlap) ? 0 : NAN;
      }
    }
    best.compared = chosen.size();
    if (best.score == queued_score) {
      chosen.push_back(best);
    } else if (best.score > limits.score) {
      queue.push(best);
    }
  }
  return chosen;
}

float Setting(const KernelContext& c, int input, std::string_view name, float otherwise = 0) {
  if (input >= c.num_inputs()) return otherwise;
  return CastTo(DType::kFloat, WithRank(c.input(input), 0, name)).scalar<float>();
}

// Each version of the op adds an input or an output to the one before.
class NonMaxSuppression : public Kernel {
 public:
  explicit NonMaxSuppression(const KernelSetup& setup)
      : overlap_(setup.op == "NonMaxSuppression" ? setup.attrs.Float("iou_threshold") : 0),
        pads_(setup.output_types.size() > 1 && setup.attrs.Bool("pad_to_max_output_size")) {}

  void Run(KernelContext& c) const override {
    const Tensor boxes = CastTo(DType::kFloat, c.input(0));
    const Tensor scores = CastTo(DType::kFloat, WithRank(c.input(1), 1, "scores"));
    Require(boxes.shape() == Shape{scores.dim(0), 4},
            "boxes must have 4 columns and one row for each of the ", scores.dim(0),
            " scores, but has shape ", boxes.shape());
    const Limits limits{ReadScalarIndex(c.input(2), "max_output_size"),
                        Setting(c, 3, "iou_threshold", overlap_),
                        Setting(c, 4, "score_threshold", std::numeric_limits<float>::lowest()),
                        Setting(c, 5, "soft_nms_sigma", 0)};
    Require(limits.count >= 0, "max_output_size must be non-negative, but it is ", limits.count);
    Require(limits.overlap >= 0 && limits.overlap <= 1, "iou_threshold must be in [0, 1], but it is ",
            limits.overlap);
    Require(limits.sigma >= 0, "soft_nms_sigma must be >= 0, but it is ", limits.sigma);

    const std::vector<Candidate> chosen =
        Choose(OverlapsOf(boxes.data<float>(), 4), scores.span<float>(), limits);
    const Shape shape{pads_ ? limits.count : std::ssize(chosen)};
    Tensor& indices = c.SetOutput(0, Tensor::Zeros(DType::kInt32, shape));
    Tensor kept_scores = Tensor::Zeros(DType::kFloat, shape);
    for (size_t i = 0; i < chosen.size(); ++i) {
      indices.mutable_data<int32_t>()[i] = static_cast<int32_t>(chosen[i].index);
      kept_scores.mutable_data<float>()[i] = chosen[i].score;
    }
    if (c.num_outputs() > 2) c.SetOutput(1, CastTo(c.output_dtype(1), kept_scores));
    if (c.num_outputs() > 1)
      c.SetOutput(c.num_outputs() - 1, Tensor::Scalar(static_cast<int32_t>(chosen.size())));
  }

 private:
  float overlap_;
  bool pads_;
};

void SuppressByOverlaps(KernelContext& c) {
  const std::span<const float> scores = WithRank(c.input(1), 1, "scores").span<float>();
  const int64_t count = std::ssize(scores);
  Require(c.input(0).shape() == Shape{count, count}, "overlaps must be square, with a row for each of the ",
          count, " scores, but has shape ", c.input(0).shape());
  const Limits limits{ReadScalarIndex(c.input(2), "max_output_size"), Setting(c, 3, "overlap_threshold"),
                      Setting(c, 4, "score_threshold"), 0};
  Require(limits.count >= 0, "max_output_size must be non-negative, but is ", limits.count);
  const float* overlaps = c.input(0).data<float>();
  Dims indices;
  for (const Candidate& box :
       Choose([&](int64_t a, int64_t b) { return overlaps[a * count + b]; }, scores, limits)) {
    indices.push_back(box.index);
  }
  SetIndexVector(c, 0, indices);
}

// Suppresses within each class of each image, and keeps the image's best.
class CombinedSuppression : public Kernel {
 public:
  explicit CombinedSuppression(const KernelSetup& setup)
      : pads_per_class_(setup.attrs.Bool("pad_per_class")), clips_(setup.attrs.Bool("clip_boxes")) {}

  void Run(KernelContext& c) const override {
    const Tensor& boxes = WithRank(c.input(0), 4, "boxes");
    const Tensor& scores = WithRank(c.input(1), 3, "scores");
    const int64_t images = scores.dim(0);
    const int64_t classes = scores.dim(2);
    Require(boxes.shape() == Shape{images, scores.dim(1), boxes.dim(2) == 1 ? 1 : classes, 4},
            "boxes of shape ", boxes.shape(),
            " must have 4 columns, and one box or one a class for each row of scores, ", scores.shape());
    const Limits limits{ReadScalarIndex(c.input(2), "max_size_per_class"), Setting(c, 4, "iou_threshold"),
                        Setting(c, 5, "score_threshold"), 0};
    int64_t most = ReadScalarIndex(c.input(3), "max_total_size");
    Require(limits.count > 0 && most > 0, "max_size_per_class and max_total_size must be positive");
    Require(limits.overlap >= 0 && limits.overlap <= 1, "iou_threshold must be in [0, 1], but it is ",
            limits.overlap);
    if (pads_per_class_) most = std::min(most, limits.count * std::min(classes, most));
    const Shape shapes[] = {{images, most, 4}, {images, most}, {images, most}, {images}};
    for (int i = 0; i < 4; ++i) c.SetOutput(i, Tensor::Zeros(c.output_dtype(i), shapes[i]));
    if (scores.elements() == 0) return;
    ParallelFor(images, 5.0 * scores.dim(1) * classes, [&](int64_t begin, int64_t end) {
      for (int64_t image = begin; image < end; ++image) Detect(c, image, limits, most);
    });
  }

 private:
  void Detect(KernelContext& c, int64_t image, const Limits& limits, int64_t most) const {
    const int64_t count = c.input(1).dim(1);
    const int64_t classes = c.input(1).dim(2);
    const int64_t stride = 4 * c.input(0).dim(2);
    const float* boxes = c.input(0).data<float>() + image * count * stride;
    const float* all_scores = c.input(1).data<float>() + image * count * classes;
    std::vector<float> scores(count);
    std::priority_queue<Candidate> best;
    for (int64_t label = 0; label < classes; ++label) {
      for (int64_t i = 0; i < count; ++i) scores[i] = all_scores[i * classes + label];
      for (const Candidate& box : Choose(OverlapsOf(boxes + 4 * label % stride, stride), scores, limits)) {
        best.push({box.score, label * count + box.index});
      }
    }
    const int64_t kept = std::min<int64_t>(most, std::ssize(best));
    c.output(3).mutable_data<int32_t>()[image] = static_cast<int32_t>(kept);
    for (int64_t slot = image * most; slot < image * most + kept; ++slot, best.pop()) {
      const int64_t label = best.top().index / count;
      const float* corners = boxes + best.top().index % count * stride + 4 * label % stride;
      std::transform(corners, corners + 4, c.output(0).mutable_data<float>() + 4 * slot,
                     [&](float x) { return clips_ ? std::clamp(x, 0.0F, 1.0F) : x; });
      c.output(1).mutable_data<float>()[slot] = best.top().score;
      c.output(2).mutable_data<float>()[slot] = static_cast<float>(label);
    }
  }

  bool pads_per_class_;
  bool clips_;
};

}  // namespace

void AddSuppressionOps(OpRegistry& ops) {
  ops.Add(
      "NonMaxSuppressionWithOverlaps(overlaps: float, scores: float, max_output_size: int32, "
      "overlap_threshold: float, score_threshold: float) -> (selected_indices: int32) => {?}",
      SuppressByOverlaps);
  ops.Add<CombinedSuppression>(
      "CombinedNonMaxSuppression(boxes: float, scores: float, max_output_size_per_class: int32, "
      "max_total_size: int32, iou_threshold: float, score_threshold: float) -> (nmsed_boxes: float, "
      "nmsed_scores: float, nmsed_classes: float, valid_detections: int32) "
      "where pad_per_class: bool = false, clip_boxes: bool = true => {a[0] ? 4} {a[0] ?} {a[0] ?} {a[0]}");
  ops.Add<NonMaxSuppression>(
      "NonMaxSuppression(boxes: float, scores: float, max_output_size: int32) -> (selected_indices: int32) "
      "where iou_threshold: float = 0.5 => {?}");
  ops.Add<NonMaxSuppression>(
      "NonMaxSuppressionV2(boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold) "
      "-> (selected_indices: int32) where T: type = float, T_threshold: type = float => {?}");
  ops.Add<NonMaxSuppression>(
      "NonMaxSuppressionV3(boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold, "
      "score_threshold: T_threshold) -> (selected_indices: int32) where T: type = float, "
      "T_threshold: type = float => {?}");
  ops.Add<NonMaxSuppression>(
      "NonMaxSuppressionV4(boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold, "
      "score_threshold: T_threshold) -> (selected_indices: int32, valid_outputs: int32) "
      "where T: type = float, T_threshold: type = float, pad_to_max_output_size: bool = false => {?} {}");
  ops.Add<NonMaxSuppression>(
      "NonMaxSuppressionV5(boxes: T, scores: T, max_output_size: int32, iou_threshold: T, "
      "score_threshold: T, soft_nms_sigma: T) -> (selected_indices: int32, selected_scores: T, "
      "valid_outputs: int32) where T: type = float, pad_to_max_output_size: bool = false => {?} {?} {}");
}

}  // namespace runnel
