#pragma once

// Choosing 8-bit codes, for products on the CPU and for the tables of small devices alike.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace runnel {

// The narrowest range that holds zero and all the finite values that it has taken.
struct ValueRange {
  void Take(std::span<const float> values);

  float min = 0;
  float max = 0;
};

// Each channel's weights are scaled to [-1, 1], and coded as so many steps to either side of zero.
inline constexpr int kWeightReach = 127;
// With more terms than this, a sum of products of codes could leave 32 bits.
inline constexpr int64_t kMostCodeTerms = INT32_MAX / (255 * kWeightReach);

struct ChannelCodes {
  Tensor codes;   // int8, in the shape of the weights.
  Tensor scales;  // The largest magnitude in each channel.
};
// The weights are finite floats, and the channels are their innermost `channels` elements.
ChannelCodes QuantizeChannels(const Tensor& weights, int64_t channels);

// How far one output lies from a reference's, over all samples.
struct OutputError {
  double largest = 0;
  double largest_value = 0;
  // The root of the mean square, as a share of the reference's.
  double relative = 0;
  // Of float rows: the share whose largest element is in the same place. Of other elements: the share that is
  // equal.
  std::optional<double> agreement;
  bool is_float = true;
};

// "0.52% RMS, at most 0.031 where values reach 9.4; 99.8% of rows have the same top element".
std::string ToString(const OutputError& error);

// By output. Each argument has the outputs of the same samples, of which there is at least one.
std::vector<OutputError> CompareOutputs(std::span<const std::vector<Tensor>> actual,
                                        std::span<const std::vector<Tensor>> expected);

}  // namespace runnel
