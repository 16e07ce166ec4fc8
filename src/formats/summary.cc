#include "formats/summary.h"

#include <google/protobuf/stubs/common.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/timer.h"
#include "formats/image.h"
#include "formats/tensor_proto.h"
#include "formats/wav.h"
#include "proto/event.pb.h"

namespace runnel {
namespace {

// TensorFlow's edges, which grow by a tenth from 1e-12 to 1e20 on each side of zero.
std::vector<double> BucketLimits() {
  std::vector<double> limits{-DBL_MAX, 0, DBL_MAX};
  double limit = 1e-12;
  while (limit < 1e20) {
    limits.insert(limits.end(), {-limit, limit});
    limit *= 1.1;
  }
  std::sort(limits.begin(), limits.end());
  return limits;
}

proto::Summary::Value& AddValue(proto::Summary& summary, const std::string& tag) {
  summary.add_value()->set_tag(tag);
  return *summary.mutable_value()->rbegin();
}

void Parse(const std::string& bytes, std::string_view kind, google::protobuf::Message& message) {
  Require(ParseBytes(bytes, message), "an input is not a serialised ", kind);
}

proto::Event EventAt(int64_t step) {
  proto::Event event;
  event.set_wall_time(static_cast<double>(MicrosSince1970()) / 1e6);
  event.set_step(step);
  return event;
}

const std::vector<double>& SharedLimits() {
  static const std::vector<double> limits = BucketLimits();
  return limits;
}

}  // namespace

std::string ScalarSummary(std::span<const std::string> tags, std::span<const float> values) {
  proto::Summary summary;
  for (size_t index = 0; index < tags.size(); ++index) {
    AddValue(summary, tags[index]).set_simple_value(values[index]);
  }
  return summary.SerializeAsString();
}

HistogramBuilder::HistogramBuilder(std::string tag) : tag_(std::move(tag)), counts_(SharedLimits().size()) {}

void HistogramBuilder::Add(std::span<const double> values) {
  const std::vector<double>& limits = SharedLimits();
  count_ += static_cast<double>(values.size());
  for (const double value : values) {
    Require(std::isfinite(value), std::isnan(value) ? "Nan" : "Infinity",
            " in summary histogram for: ", tag_);
    ++counts_[std::upper_bound(limits.begin(), limits.end() - 1, value) - limits.begin()];
    min_ = std::min(min_, value);
    max_ = std::max(max_, value);
    sum_ += value;
    sum_of_squares_ += value * value;
  }
}

std::string HistogramBuilder::Summary() const {
  const std::vector<double>& limits = SharedLimits();
  proto::Summary summary;
  proto::HistogramProto& histogram = *AddValue(summary, tag_).mutable_histo();
  histogram.set_min(min_);
  histogram.set_max(max_);
  histogram.set_num(count_);
  histogram.set_sum(sum_);
  histogram.set_sum_squares(sum_of_squares_);
  for (size_t i = 0; i < limits.size(); ++i) {
    // A run of empty buckets becomes one.
    if (counts_[i] == 0 && i + 1 < limits.size() && counts_[i + 1] == 0) continue;
    histogram.add_bucket_limit(limits[i]);
    histogram.add_bucket(counts_[i]);
  }
  return summary.SerializeAsString();
}

std::string TensorSummary(const std::string& tag, const std::string& node_name, const Tensor& tensor,
                          const std::string* metadata) {
  proto::Summary summary;
  proto::Summary::Value& value = AddValue(summary, tag);
  value.set_node_name(node_name);
  if (metadata != nullptr) Parse(*metadata, "SummaryMetadata", *value.mutable_metadata());
  TensorToStoredProto(tensor, *value.mutable_tensor());
  Require(summary.ByteSizeLong() < INT32_MAX, "a summary of ", tensor,
          " is above 2 GiB; summarise a part of it");
  return summary.SerializeAsString();
}

std::string ImageSummary(const std::string& tag, const Tensor& image) {
  constexpr int kDefaultCompression = -1;
  proto::Summary summary;
  proto::Summary::Image& stored = *AddValue(summary, tag).mutable_image();
  stored.set_encoded_image_string(EncodePng(image, kDefaultCompression));
  stored.set_height(static_cast<int32_t>(image.dim(0)));
  stored.set_width(static_cast<int32_t>(image.dim(1)));
  stored.set_colorspace(static_cast<int32_t>(image.dim(2)));
  return summary.SerializeAsString();
}

std::string AudioSummary(const std::string& tag, const Tensor& samples, float sample_rate) {
  Require(sample_rate > 0 && sample_rate < 0x1p31F, "sample_rate must be > 0 and fit in an int32, but is ",
          sample_rate);
  proto::Summary summary;
  proto::Summary::Audio& stored = *AddValue(summary, tag).mutable_audio();
  stored.set_encoded_audio_string(WavFile(samples, std::max(std::lrint(sample_rate), 1L)));
  stored.set_content_type("audio/wav");
  stored.set_sample_rate(sample_rate);
  stored.set_length_frames(samples.dim(0));
  stored.set_num_channels(samples.dim(1));
  return summary.SerializeAsString();
}

std::string MergeSummaries(std::span<const std::string> summaries) {
  std::string merged;
  std::set<std::string> tags;
  for (const std::string& bytes : summaries) {
    proto::Summary summary;
    Require(ParseBytes(bytes, summary), "an input is not a Summary; merge only what summary ops make");
    for (const proto::Summary::Value& value : summary.value()) {
      Require(value.tag().empty() || tags.insert(value.tag()).second, "the tag '", value.tag(),
              "' occurs twice; give each summary its own name");
    }
    merged += bytes;
  }
  return merged;
}

std::string FirstEvent() {
  proto::Event event = EventAt(0);
  event.set_file_version("brain.Event:2");
  return event.SerializeAsString();
}

std::string SummaryEvent(int64_t step, const std::string& summary) {
  proto::Event event = EventAt(step);
  Parse(summary, "Summary", *event.mutable_summary());
  return event.SerializeAsString();
}

std::string GraphEvent(int64_t step, const std::string& graph) {
  proto::Event event = EventAt(step);
  event.set_graph_def(graph);
  return event.SerializeAsString();
}

void CheckEvent(const std::string& event) {
  proto::Event parsed;
  Parse(event, "Event", parsed);
}

}  // namespace runnel
