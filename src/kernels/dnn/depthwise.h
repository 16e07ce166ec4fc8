#pragma once

#include "kernels/dnn/epilogue.h"
#include "kernels/dnn/window.h"

namespace runnel {

// A convolution of flat float images in which each channel has one filter of its own. The filter is laid
// out as [taps, channels], and the output is not empty.
void ConvolveDepthwise(const Window& window, int64_t channels, const float* input, const float* filter,
                       const Epilogue& epilogue, float* output);

}  // namespace runnel
