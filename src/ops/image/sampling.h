#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "graph/attrs.h"
#include "tensor/tensor.h"

namespace runnel {

// One output row or column lies `weight` of the way between two of the image's.
struct Tap {
  static Tap At(float position, int64_t size) {
    const float below = std::floor(position);
    const auto clamp = [&](float at) { return std::clamp<int64_t>(static_cast<int64_t>(at), 0, size - 1); };
    return {clamp(below), clamp(std::ceil(position)), position - below};
  }

  int64_t lower = -1;  // Negative outside the image.
  int64_t upper = -1;
  float weight = 0;
};

inline float StepOf(int64_t from, int64_t to, bool aligns_corners) {
  const int64_t ends = aligns_corners && to > 1 ? 1 : 0;
  return static_cast<float>(from - ends) / static_cast<float>(to - ends);
}

// Where the pixels of an axis of `to` lie along the axis of `from` that it is resized from.
struct ResizeGrid {
  explicit ResizeGrid(const Attrs& attrs);

  float Position(int64_t i, int64_t from, int64_t to) const {
    return (static_cast<float>(i) + centre) * StepOf(from, to, aligns_corners);
  }
  Tap LinearTap(int64_t i, int64_t from, int64_t to) const {
    return Tap::At(Position(i, from, to) - centre, from);
  }

  bool aligns_corners;
  float centre;
};

// Samples one row from an image of a batch, of any real dtype.
void InterpolateRow(const Tensor& images, int64_t image, const Tap& row, std::span<const Tap> columns,
                    float outside, float* out);
// The reverse, for all the rows: adds each sample's gradient to the pixels that it came from.
void SpreadGradient(const float* gradient, std::span<const Tap> rows, std::span<const Tap> columns,
                    int64_t width, int64_t channels, float* image);

// Returns its argument, which must be a batch of images that have pixels.
const Tensor& CheckImages(const Tensor& images);
// [count, height, width, channels], with the middle two from `size`.
Shape ImagesOfSize(int64_t count, const Tensor& size, int64_t channels);

}  // namespace runnel
