#pragma once

#include <functional>
#include <string>

#include "runtime/kernel.h"

namespace runnel {

// Serialised summaries of the first `limit` members of a batch, each under a tag of its own.

// Floats are scaled into bytes, and a pixel that is not finite gets `bad_color`.
std::string SummarizeImages(const Tensor& tag, const Tensor& batch, int64_t limit, const Tensor& bad_color);
std::string SummarizeSounds(const Tensor& tag, const Tensor& batch, int64_t limit, float sample_rate);

std::string SummarizeDistribution(const Tensor& tag, const Tensor& values);

// Writes a summary, under a step, with the writer whose handle is the given input.
using SummarySink = std::function<void(int64_t step, const std::string& summary)>;
SummarySink SinkOfWriter(KernelContext& c, int input);

}  // namespace runnel
