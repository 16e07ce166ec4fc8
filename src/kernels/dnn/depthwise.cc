#include "kernels/dnn/depthwise.h"

#include <algorithm>

#include "base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dnn/depthwise.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/dnn/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

constexpr int kTilePixels = 4;

// Neighbouring pixels of an output row that have the same taps inside the image. Steps count floats.
struct Run {
  const DepthwisePart& part;
  const float* input;   // What the first pixel reads at the first of those taps.
  const float* filter;  // That tap's weights.
  int64_t tap_rows;
  int64_t tap_columns;
  int64_t pixel_step;
  int64_t tap_row_step;
  int64_t tap_column_step;
  int64_t filter_row_step;
  int64_t output_offset;
};

template <int kPixels, int kVectors>
HWY_INLINE void StorePixels(Floats (&sums)[kPixels][kVectors], const Run& run, int64_t channel,
                            int64_t count) {
  const DepthwisePart& part = run.part;
  const TilePlace place = {run.output_offset + channel, part.output_stride};
  StoreTile<true>(sums, part.epilogue.From(channel), place, part.output, place, count);
}

// Only the last vector may hold fewer than kLanes of the `count` channels.
template <int kPixels, int kVectors>
HWY_INLINE void ConvolveTile(const Run& run, int64_t channel, int64_t count) {
  Floats sums[kPixels][kVectors];
  ForEach<kPixels, kVectors>([&](int p, int v) RUNNEL_INLINE_LAMBDA { sums[p][v] = hn::Zero(FloatTag()); });
  for (int64_t row = 0; row < run.tap_rows; ++row) {
    const float* x = run.input + row * run.tap_row_step + channel;
    const float* w = run.filter + row * run.filter_row_step + channel;
    for (int64_t left = run.tap_columns; left > 0;
         --left, x += run.tap_column_step, w += run.part.filter_stride) {
      ForEach<kPixels, kVectors>([&](int p, int v) RUNNEL_INLINE_LAMBDA {
        const int64_t at = v * kLanes;
        sums[p][v] = hn::MulAdd(LoadUpTo(x + p * run.pixel_step + at, count - at),
                                LoadUpTo(w + at, count - at), sums[p][v]);
      });
    }
  }
  StorePixels(sums, run, channel, count);
}

template <int kPixels>
HWY_NOINLINE void ConvolveRun(const Run& run) {
  constexpr int kVectors = kPixels == 1 ? 4 : 2;
  int64_t channel = 0;
  for (; channel + kVectors * kLanes <= run.part.channels; channel += kVectors * kLanes) {
    ConvolveTile<kPixels, kVectors>(run, channel, kVectors * kLanes);
  }
  for (; channel < run.part.channels; channel += kLanes) {
    ConvolveTile<kPixels, 1>(run, channel, std::min(kLanes, run.part.channels - channel));
  }
}

constexpr int kStripPixels = 7;

// A longer run, under a common filter, for which each input is loaded once. Columns of the input count from
// the first pixel's first tap, and those outside [first_column, end_column) are padding.
struct Strip {
  const Run& run;
  int64_t first_column;
  int64_t end_column;
};

template <int kSize, int kStride, int kVectors>
HWY_INLINE void ConvolveStripTile(const Strip& strip, int64_t channel, int64_t count) {
  constexpr int kColumns = (kStripPixels - 1) * kStride + kSize;
  const Run& run = strip.run;
  const int64_t input_stride = run.part.input_stride;
  const int64_t filter_stride = run.part.filter_stride;
  Floats sums[kStripPixels][kVectors];
  ForEach<kStripPixels, kVectors>([&](int p, int v)
                                      RUNNEL_INLINE_LAMBDA { sums[p][v] = hn::Zero(FloatTag()); });
  for (int64_t row = 0; row < run.tap_rows; ++row) {
    const float* w = run.filter + row * run.filter_row_step + channel;
    Floats weights[kSize][kVectors];
    ForEach<kSize, kVectors>([&](int tap, int v) RUNNEL_INLINE_LAMBDA {
      weights[tap][v] = LoadUpTo(w + tap * filter_stride + v * kLanes, count - v * kLanes);
    });
    const float* x = run.input + row * run.tap_row_step + channel;
#pragma GCC unroll 32
    for (int column = 0; column < kColumns; ++column) {
      if (column < kSize - 1 && column < strip.first_column) continue;
      if (column > kColumns - kSize && column >= strip.end_column) continue;
      ForEach<1, kVectors>([&](int, int v) RUNNEL_INLINE_LAMBDA {
        const Floats value = LoadUpTo(x + v * kLanes, count - v * kLanes);
        ForEach<kSize, 1>([&](int tap, int) RUNNEL_INLINE_LAMBDA {
          const int pixel = (column - tap) / kStride;
          if (column < tap || (column - tap) % kStride != 0 || pixel >= kStripPixels) return;
          sums[pixel][v] = hn::MulAdd(value, weights[tap][v], sums[pixel][v]);
        });
      });
      x += input_stride;
    }
  }
  StorePixels(sums, run, channel, count);
}

template <int kSize, int kStride>
HWY_NOINLINE void ConvolveStrip(const Strip& strip) {
  constexpr int kVectors = kVectorRegisters >= 32 ? 2 : 1;
  const int64_t channels = strip.run.part.channels;
  int64_t channel = 0;
  for (; channel + kVectors * kLanes <= channels; channel += kVectors * kLanes) {
    ConvolveStripTile<kSize, kStride, kVectors>(strip, channel, kVectors * kLanes);
  }
  for (; channel < channels; channel += kLanes) {
    ConvolveStripTile<kSize, kStride, 1>(strip, channel, std::min(kLanes, channels - channel));
  }
}

using StripFunction = void (*)(const Strip&);

StripFunction StripFunctionFor(const WindowAxis& w) {
  if (w.dilation != 1 || w.stride > 2 || w.padding >= w.size || w.PaddingAfter() >= w.size) return nullptr;
  if (w.size == 3) return w.stride == 1 ? ConvolveStrip<3, 1> : ConvolveStrip<3, 2>;
  if (w.size == 7 && w.stride == 1) return ConvolveStrip<7, 1>;
  if (w.size == 5) return w.stride == 1 ? ConvolveStrip<5, 1> : ConvolveStrip<5, 2>;
  return nullptr;
}

// One row of the output, from the pixel `x` on.
void ConvolveRest(const WindowAxis& w, Run run, int64_t x) {
  const Run whole = run;
  while (x < w.output) {
    const int64_t left = w.FirstTap(x);
    run.tap_columns = w.EndTap(x) - left;
    run.tap_rows = run.tap_columns > 0 ? whole.tap_rows : 0;
    if (run.tap_rows > 0) {
      run.input = whole.input + (w.Start(x) + left * w.dilation) * run.part.input_stride;
      run.filter = whole.filter + left * run.part.filter_stride;
    }
    run.output_offset = whole.output_offset + x * run.part.output_stride;
    const int64_t last = x + kTilePixels - 1;
    const bool is_inside = left == 0 && last < w.output && w.EndTap(last) == w.size;
    (is_inside ? ConvolveRun<kTilePixels> : ConvolveRun<1>)(run);
    x += is_inside ? kTilePixels : 1;
  }
}

}  // namespace

// The rows [first, end) of one image. Strips go down them, so that the inputs that neighbouring rows share
// are still in the first-level cache.
void ConvolveRows(const Window& window, const DepthwisePart& part, int64_t image, int64_t first,
                  int64_t end) {
  const WindowAxis& h = window.axes[1];
  const WindowAxis& w = window.axes[2];
  Run run = {.part = part,
             .pixel_step = w.stride * part.input_stride,
             .tap_row_step = h.dilation * w.input * part.input_stride,
             .tap_column_step = w.dilation * part.input_stride,
             .filter_row_step = w.size * part.filter_stride};
  const auto start_row = [&](int64_t y) {
    const int64_t top = h.FirstTap(y);
    run.tap_rows = std::max<int64_t>(h.EndTap(y) - top, 0);
    const int64_t input_row = run.tap_rows > 0 ? image * h.input + h.Start(y) + top * h.dilation : 0;
    run.input = part.input + input_row * w.input * part.input_stride;
    run.filter = part.filter + top * run.filter_row_step;
    run.output_offset = (image * h.output + y) * w.output * part.output_stride;
  };
  const StripFunction convolve_strip = w.output >= kStripPixels ? StripFunctionFor(w) : nullptr;
  int64_t x = 0;
  for (; convolve_strip != nullptr && x < w.output; x += kStripPixels) {
    if (x + kStripPixels > w.output) {
      // The last strip overlaps the one before, unless that has overwritten its residual.
      if (part.epilogue.residual != nullptr) break;
      x = w.output - kStripPixels;
    }
    const int64_t first_column = w.FirstTap(x);
    for (int64_t y = first; y < end; ++y) {
      start_row(y);
      run.input += (w.Start(x) + first_column) * part.input_stride;
      run.output_offset += x * part.output_stride;
      convolve_strip({run, first_column, w.input - w.Start(x)});
    }
  }
  for (int64_t y = first; y < end && x < w.output; ++y) {
    start_row(y);
    ConvolveRest(w, run, x);
  }
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(ConvolveRows);

void ConvolveDepthwiseRows(const Window& window, const DepthwisePart& part, int64_t begin, int64_t end) {
  const int64_t height = window.axes[1].output;
  for (int64_t image = begin / height; image * height < end; ++image) {
    const int64_t top = image * height;
    HWY_DYNAMIC_DISPATCH(ConvolveRows)
    (window, part, image, std::max<int64_t>(begin - top, 0), std::min(end - top, height));
  }
}

double DepthwiseRowCostNs(const Window& window, int64_t channels) {
  return static_cast<double>(window.axes[2].output * channels) * static_cast<double>(window.Taps() + 6) / 80;
}

void ConvolveDepthwise(const Window& window, int64_t channels, const float* input, const float* filter,
                       const Epilogue& epilogue, float* output) {
  const DepthwisePart whole = {channels, input, channels, filter, channels, output, channels, epilogue};
  ParallelFor(window.batch * window.axes[1].output, 2 * DepthwiseRowCostNs(window, channels),
              [&](int64_t begin, int64_t end) { ConvolveDepthwiseRows(window, whole, begin, end); });
}

}  // namespace runnel
#endif
