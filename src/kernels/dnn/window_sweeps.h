#pragma once

// Float loops in which each pixel gathers, channel by channel, from the pixels that a window links it to:
// pooling, its gradients, and the convolutions that are no matrix product. Channels lie last, and
// padding takes part in nothing. Neither image is empty.

#include "kernels/dnn/epilogue.h"
#include "kernels/dnn/window.h"

namespace runnel {

// A window that holds only padding has the lowest float for its maximum, and 0 for its average.
void PoolFloats(PoolKind kind, const Window& window, int64_t channels, const float* input, float* output);

// A maximum's gradient goes to the first of equal inputs. Its window has fewer than kMostMaxGradientTaps
// taps.
inline constexpr int64_t kMostMaxGradientTaps = 1 << 24;
void SpreadToMaxima(const Window& window, int64_t channels, const float* input, const float* output_gradient,
                    float* input_gradient);
void SpreadEvenly(const Window& window, int64_t channels, const float* output_gradient,
                  float* input_gradient);

// For groups with so few channels that they would leave most of a panel empty.
bool HasNarrowGroups(const ConvShape& shape);
void ConvolveNarrowGroups(const ConvShape& shape, const float* input, const float* filter,
                          const Epilogue& epilogue, float* output);

// For a filter of [taps, channels].
void DepthwiseInputGradient(const Window& window, int64_t channels, const float* output_gradient,
                            const float* filter, float* input_gradient);
void DepthwiseFilterGradient(const Window& window, int64_t channels, const float* input,
                             const float* output_gradient, float* filter_gradient);

// Adds up `patches` of [output pixels, taps, channels] at the input pixels that they lie over. Those are
// `pixel_stride` floats apart in `image`.
void FoldPatches(const Window& window, int64_t channels, const float* patches, float* image,
                 int64_t pixel_stride);

}  // namespace runnel
