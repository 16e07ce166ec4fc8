#pragma once

#include "kernels/dnn/epilogue.h"
#include "kernels/dnn/window.h"

namespace runnel {

// A convolution of flat float images in which each channel has one filter of its own. The filter is laid
// out as [taps, channels], and the output is not empty.
void ConvolveDepthwise(const Window& window, int64_t channels, const float* input, const float* filter,
                       const Epilogue& epilogue, float* output);

// Some of the channels of such a convolution. The strides are those of a pixel and of a tap.
struct DepthwisePart {
  int64_t channels;
  const float* input;
  int64_t input_stride;
  const float* filter;
  int64_t filter_stride;
  void* output;
  int64_t output_stride;
  Epilogue epilogue;
};
// The rows [begin, end) of the output, counted on through the batch, on the calling thread.
void ConvolveDepthwiseRows(const Window& window, const DepthwisePart& part, int64_t begin, int64_t end);
double DepthwiseRowCostNs(const Window& window, int64_t channels);

}  // namespace runnel
