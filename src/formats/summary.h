#pragma once

#include <cfloat>
#include <span>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace runnel {

// Serialised Summary and Event messages, as TensorBoard reads them.

std::string ScalarSummary(std::span<const std::string> tags, std::span<const float> values);
// A value that is not finite is INVALID_ARGUMENT.
// `metadata` is a serialised SummaryMetadata, or null. The oldest op gives a node's name in place of a tag.
std::string TensorSummary(const std::string& tag, const std::string& node_name, const Tensor& tensor,
                          const std::string* metadata);
// Of uint8 [height, width, channels], and of float [frames, channels].
std::string ImageSummary(const std::string& tag, const Tensor& image);
std::string AudioSummary(const std::string& tag, const Tensor& samples, float sample_rate);
// A malformed summary, or a tag that occurs twice, is INVALID_ARGUMENT.
std::string MergeSummaries(std::span<const std::string> summaries);

// Events bear the time at which they are made. Malformed bytes are INVALID_ARGUMENT.
std::string FirstEvent();
std::string SummaryEvent(int64_t step, const std::string& summary);
std::string GraphEvent(int64_t step, const std::string& graph);
void CheckEvent(const std::string& event);

// Takes its values a few at a time.
class HistogramBuilder {
 public:
  explicit HistogramBuilder(std::string tag);

  // Throws INVALID_ARGUMENT for a value that is not finite.
  void Add(std::span<const double> values);
  std::string Summary() const;

 private:
  std::string tag_;
  std::vector<double> counts_;
  double count_ = 0;
  double min_ = DBL_MAX;
  double max_ = -DBL_MAX;
  double sum_ = 0;
  double sum_of_squares_ = 0;
};

}  // namespace runnel
