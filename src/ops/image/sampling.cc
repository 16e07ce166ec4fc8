#include "ops/image/sampling.h"

#include "ops/arguments.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

template <class T>
void InterpolatePixels(const T* image, int64_t width, int64_t channels, const Tap& row,
                       std::span<const Tap> columns, float outside, float* out) {
  if (row.lower < 0) return void(std::fill_n(out, columns.size() * channels, outside));
  const T* above = image + row.lower * width * channels;
  const T* below = image + row.upper * width * channels;
  for (const Tap& column : columns) {
    if (column.lower < 0) {
      out = std::fill_n(out, channels, outside);
      continue;
    }
    const int64_t left = column.lower * channels;
    const int64_t right = column.upper * channels;
    const float across = column.weight;
    const auto between = [&](const T* line, int64_t i) {
      const auto first = static_cast<float>(line[left + i]);
      return first + (static_cast<float>(line[right + i]) - first) * across;
    };
    const auto blend = [&, down = row.weight](int64_t i) {
      const float top = between(above, i);
      const float bottom = between(below, i);
      return top + (bottom - top) * down;
    };
    // Three colours count as four where a next pixel lends the fourth, and overwrites it.
    const bool may_overrun =
        channels == 3 && std::max(column.lower, column.upper) + 1 < width && &column != &columns.back();
    int64_t i = 0;
    // A loop of a fixed length that writes to an array of its own is vectorised.
    for (constexpr int64_t kRun = 4; i + kRun <= channels + (may_overrun ? 1 : 0); i += kRun) {
      float run[kRun];
      for (int64_t j = 0; j < kRun; ++j) run[j] = blend(i + j);
      std::copy_n(run, kRun, out + i);
    }
    for (; i < channels; ++i) out[i] = blend(i);
    out += channels;
  }
}

}  // namespace

ResizeGrid::ResizeGrid(const Attrs& attrs)
    : aligns_corners(attrs.Bool("align_corners")), centre(attrs.Bool("half_pixel_centers") ? 0.5F : 0) {
  Require(!aligns_corners || centre == 0, "If half_pixel_centers is True, align_corners must be False");
}

void InterpolateRow(const Tensor& images, int64_t image, const Tap& row, std::span<const Tap> columns,
                    float outside, float* out) {
  Dispatch<RealTypes>(images.dtype(), [&]<class T>() {
    InterpolatePixels(images.data<T>() + image * images.shape().Product(1, 4), images.dim(2), images.dim(3),
                      row, columns, outside, out);
  });
}

void SpreadGradient(const float* gradient, std::span<const Tap> rows, std::span<const Tap> columns,
                    int64_t width, int64_t channels, float* image) {
  const auto add = [&](int64_t y, int64_t x, float weight) {
    float* sum = image + (y * width + x) * channels;
    for (int64_t i = 0; i < channels; ++i) sum[i] += gradient[i] * weight;
  };
  for (const Tap& y : rows) {
    for (const Tap& x : columns) {
      if (y.lower >= 0 && x.lower >= 0) {
        add(y.lower, x.lower, (1 - y.weight) * (1 - x.weight));
        add(y.lower, x.upper, (1 - y.weight) * x.weight);
        add(y.upper, x.lower, y.weight * (1 - x.weight));
        add(y.upper, x.upper, y.weight * x.weight);
      }
      gradient += channels;
    }
  }
}

const Tensor& CheckImages(const Tensor& images) {
  WithRank(images, 4, "the images");
  Require(images.dim(1) > 0 && images.dim(2) > 0, "input image must be of non-zero size, but has shape ",
          images.shape());
  return images;
}

Shape ImagesOfSize(int64_t count, const Tensor& size, int64_t channels) {
  const Dims sizes = ReadIndexVector(size, "size");
  Require(sizes.size() == 2 && sizes[0] > 0 && sizes[1] > 0,
          "output dimensions must be positive, and be a height and a width, but they are ", sizes);
  return {count, sizes[0], sizes[1], channels};
}

}  // namespace runnel
