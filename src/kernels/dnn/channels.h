#pragma once

// Loops over float arrays of [rows, channels] with parameters or results for each channel.

#include <cstdint>

#include "kernels/dnn/epilogue.h"

namespace runnel {

struct ChannelMap {
  const float* center = nullptr;  // May be null, for 0.
  Epilogue epilogue;
};

// out = epilogue(x - center). `out` may be `x`.
void MapChannels(const float* x, int64_t rows, int64_t channels, const ChannelMap& map, float* out);

// out = epilogue(the sum of a few rows that lie `stride` apart), on the calling thread.
void AddRows(const float* x, int64_t rows, int64_t stride, int64_t channels, const Epilogue& epilogue,
             void* out);

// sums = the sum over rows of (x - x_center) * (y - y_center). A null center is 0 and a null y is 1. `sums`
// may be `x`.
struct ChannelProduct {
  const float* x = nullptr;
  const float* x_center = nullptr;
  const float* y = nullptr;
  const float* y_center = nullptr;
};
void SumChannels(const ChannelProduct& product, int64_t rows, int64_t channels, float* sums);

}  // namespace runnel
