#include <algorithm>
#include <cmath>

#include "base/memory_limit.h"
#include "formats/summary.h"
#include "kernels/cast.h"
#include "ops/arguments.h"
#include "ops/chunks.h"
#include "ops/io/summaries.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

const std::string& TagOf(const Tensor& tag) { return WithRank(tag, 0, "tag").scalar<std::string>(); }

std::string MemberTag(const Tensor& tag, std::string_view kind, int64_t index, int64_t limit) {
  return limit > 1 ? Cat(TagOf(tag), "/", kind, "/", index) : Cat(TagOf(tag), "/", kind);
}

// The largest magnitude fills the range. If any value is negative, zero is the middle grey.
Tensor ScaledToBytes(const Tensor& image, const Tensor& bad_color) {
  const int64_t depth = image.dim(2);
  Require(bad_color.rank() == 1 && bad_color.elements() >= depth, "bad_color must have a byte for each of ",
          depth, " channels, but is ", bad_color);
  const Tensor wide = CastTo(DType::kFloat, image);
  const float* values = wide.data<float>();
  const auto is_finite = [&](int64_t first) {
    return std::all_of(values + first, values + first + depth,
                       [](float value) { return std::isfinite(value); });
  };
  float largest = 0;
  bool is_signed = false;
  for (int64_t first = 0; first < wide.elements(); first += depth) {
    if (!is_finite(first)) continue;
    for (const float value : std::span(values + first, depth)) {
      largest = std::max(largest, std::abs(value));
      is_signed |= value < 0;
    }
  }
  const float scale = largest < 1e-6F ? 0 : (is_signed ? 127.0F : 255.0F) / largest;
  Tensor bytes(DType::kUInt8, image.shape());
  for (int64_t first = 0; first < wide.elements(); first += depth) {
    uint8_t* pixel = bytes.mutable_data<uint8_t>() + first;
    if (is_finite(first)) {
      for (int64_t i = 0; i < depth; ++i)
        pixel[i] = static_cast<uint8_t>(values[first + i] * scale + (is_signed ? 128 : 0));
    } else {
      std::copy_n(bad_color.data<uint8_t>(), depth, pixel);
    }
  }
  return bytes;
}

void Histogram(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(SummarizeDistribution(c.input(0), c.input(1))));
}

void TaggedTensor(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(TensorSummary(
                     TagOf(c.input(0)), "", c.input(1),
                     &WithRank(c.input(2), 0, "serialized_summary_metadata").scalar<std::string>())));
}

class NamedTensor : public Kernel {
 public:
  explicit NamedTensor(const KernelSetup& setup) : name_(setup.node_name) {}
  void Run(KernelContext& c) const override {
    c.SetOutput(0, Tensor::Scalar(TensorSummary("", name_, c.input(0), nullptr)));
  }

 private:
  std::string name_;
};

class Images : public Kernel {
 public:
  explicit Images(const KernelSetup& setup)
      : limit_(setup.attrs.Int("max_images")), bad_color_(setup.attrs.TensorValue("bad_color")) {}

  void Run(KernelContext& c) const override {
    c.SetOutput(0, Tensor::Scalar(SummarizeImages(c.input(0), c.input(1), limit_, bad_color_)));
  }

 private:
  int64_t limit_;
  Tensor bad_color_;
};

class Sounds : public Kernel {
 public:
  explicit Sounds(const KernelSetup& setup)
      : limit_(setup.attrs.Int("max_outputs")),
        rate_(setup.op == "AudioSummary" ? setup.attrs.Float("sample_rate") : 0) {}

  void Run(KernelContext& c) const override {
    const float rate = c.num_inputs() > 2 ? c.input(2).scalar<float>() : rate_;
    c.SetOutput(0, Tensor::Scalar(SummarizeSounds(c.input(0), c.input(1), limit_, rate)));
  }

 private:
  int64_t limit_;
  float rate_;
};

void Scalars(KernelContext& c) {
  const Tensor& tags = c.input(0);
  Require(tags.shape() == c.input(1).shape(), "the tags ", tags, " and the values ", c.input(1),
          " must have one shape");
  const Tensor values = CastTo(DType::kFloat, c.input(1));
  c.SetOutput(0, Tensor::Scalar(ScalarSummary(tags.span<std::string>(), values.span<float>())));
}

void Merge(KernelContext& c) {
  double bytes = 0;
  for (int index = 0; index < c.num_inputs(); ++index)
    bytes += static_cast<double>(TextBytes(c.input(index)));
  // They are copied, parsed and written out again.
  CheckRoomFor(3 * bytes);
  std::vector<std::string> summaries;
  for (int index = 0; index < c.num_inputs(); ++index) {
    for (const std::string& summary : c.input(index).span<std::string>()) summaries.push_back(summary);
  }
  c.SetOutput(0, Tensor::Scalar(MergeSummaries(summaries)));
}

}  // namespace

std::string SummarizeImages(const Tensor& tag, const Tensor& batch, int64_t limit, const Tensor& bad_color) {
  Require(batch.rank() == 4 && (batch.dim(3) == 1 || batch.dim(3) == 3 || batch.dim(3) == 4),
          "Tensor must be 4-D with last dim 1, 3, or 4, not ", batch.shape());
  const Shape shape = batch.shape().Sub(1, 4);
  std::string summary;
  for (int64_t i = 0; i < std::min(limit, batch.dim(0)); ++i) {
    const Tensor image = batch.View(i * shape.elements(), shape);
    summary += ImageSummary(MemberTag(tag, "image", i, limit),
                            image.dtype() == DType::kUInt8 ? image : ScaledToBytes(image, bad_color));
  }
  return summary;
}

std::string SummarizeSounds(const Tensor& tag, const Tensor& batch, int64_t limit, float sample_rate) {
  Require(batch.rank() == 2 || batch.rank() == 3, "Tensor must be 3-D or 2-D, got: ", batch.shape());
  const Shape shape{batch.dim(1), batch.rank() == 3 ? batch.dim(2) : 1};
  std::string summary;
  for (int64_t i = 0; i < std::min(limit, batch.dim(0)); ++i) {
    summary +=
        AudioSummary(MemberTag(tag, "audio", i, limit), batch.View(i * shape.elements(), shape), sample_rate);
  }
  return summary;
}

std::string SummarizeDistribution(const Tensor& tag, const Tensor& values) {
  HistogramBuilder histogram(TagOf(tag));
  ForEachChunkAs<double>(values,
                         [&](std::span<const double> chunk, int64_t /*first*/) { histogram.Add(chunk); });
  return histogram.Summary();
}

void AddSummaryOps(OpRegistry& ops) {
  ops.Add("HistogramSummary(tag: string, values: T) -> (summary: string) where T: type = float => {}",
          Histogram);
  ops.Add<NamedTensor>(
      "TensorSummary(tensor: T) -> (summary: string) where T: type, description: string = '', "
      "labels: list(string) = [], display_name: string = '' => {}");
  ops.Add(
      "TensorSummaryV2(tag: string, tensor: T, serialized_summary_metadata: string) -> (summary: string) "
      "where T: type => {}",
      TaggedTensor);
  ops.Add<Images>(
      "ImageSummary(tag: string, tensor: T) -> (summary: string) where max_images: int = 3, T: type = float, "
      "bad_color: tensor = [255, 0, 0, 255] => {}");
  ops.Add<Sounds>(
      "AudioSummary(tag: string, tensor: float) -> (summary: string) where sample_rate: float, "
      "max_outputs: int = 3 => {}");
  ops.Add<Sounds>(
      "AudioSummaryV2(tag: string, tensor: float, sample_rate: float) -> (summary: string) "
      "where max_outputs: int = 3 => {}");
  ops.Add("ScalarSummary(tags: string, values: T) -> (summary: string) where T: type => {}", Scalars);
  ops.Add("MergeSummary(inputs: N * string) -> (summary: string) where N: int => {}", Merge);
}

}  // namespace runnel
