#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace runnel {

// x * scale + offset, with constants for each channel: the last axis of a float tensor.
class ChannelAffine {
 public:
  // The identity, for a tensor that has at least `rank` axes.
  ChannelAffine(int rank, int64_t channels) : rank_(rank), scale_(channels, 1), offset_(channels, 0) {}

  // The identity on the channels of a matmul or convolution, which are known when its weights are constant.
  static std::optional<ChannelAffine> After(const Node& product);

  // Appends what `node` does to its input number `input`, if that is such a map and the result is finite.
  bool Append(const Node& node, int input);

  // Whether the weights look made by hand, so that the product's sums may be exact and must stay so.
  bool may_be_exact() const { return may_be_exact_; }

  // Each is absent when it changes nothing.
  std::optional<Tensor> scale() const { return Unless(1, scale_); }
  std::optional<Tensor> offset() const { return Unless(0, offset_); }

 private:
  using Values = std::vector<double>;

  static std::optional<Tensor> Unless(double neutral, const Values& values);

  // A constant as one value for each channel. It must be a vector of them, unless it may broadcast.
  std::optional<Values> Read(Endpoint constant, bool may_broadcast) const;
  bool AppendArithmetic(const Node& node, int input);
  bool AppendBatchNorm(const Node& node);
  bool Compose(const Values& scale, const Values& offset);

  int rank_;
  bool may_be_exact_ = false;
  Values scale_;
  Values offset_;
};

// Training leaves long, unequal numbers. With others, sums may well be exact. A sample tells which these are.
bool LookTrained(std::span<const float> weights);

// Whether the node has no data_format, or one with the channels last.
bool HasChannelsLast(const Node& node);

}  // namespace runnel
