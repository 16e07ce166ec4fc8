#include "kernels/dnn/spread_convolution.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/parallel.h"
#include "kernels/dnn/coded_rows.h"
#include "kernels/dnn/image_patches.h"

namespace runnel {
namespace {

ConvShape SpreadShape(ConvShape shape, int64_t pixels) {
  WindowAxis& w = shape.window.axes[2];
  w.size += (pixels - 1) * w.stride;
  w.stride *= pixels;
  w.output = CeilDiv(w.output, pixels);
  shape.output_channels *= pixels;
  return shape;
}

// For one row of the output. A tile of one vector waits for its loads.
double SpreadCost(const ConvShape& shape) {
  const PanelFormat& format = NativePanelFormat();
  const WindowAxis& w = shape.window.axes[2];
  const auto vectors = static_cast<double>(CeilDiv(shape.output_channels, format.lanes));
  return static_cast<double>(w.output * (w.size * shape.input_channels + 2)) * std::max(vectors, 1.4);
}

}  // namespace

int64_t SpreadConvolution::PixelsFor(const ConvShape& shape) {
  constexpr double kFewestSpreadProducts = 2e4;
  constexpr double kSpreadMargin = 0.75;
  const PanelFormat& format = NativePanelFormat();
  const WindowAxis& w = shape.window.axes[2];
  if (shape.groups != 1 || w.dilation != 1 || w.size <= w.stride || shape.output_channels >= format.lanes ||
      shape.MultiplyAdds() < kFewestSpreadProducts) {
    return 1;
  }
  int64_t best = 1;
  double least_cost = kSpreadMargin * SpreadCost(shape);
  for (int64_t pixels = 2; pixels * shape.output_channels <= format.width; ++pixels) {
    const ConvShape wide = SpreadShape(shape, pixels);
    if (wide.window.axes[2].size * shape.input_channels > 4 * kBlockDepth || !ImagePatches::Suits(wide))
      break;
    if (SpreadCost(wide) >= least_cost) continue;
    best = pixels;
    least_cost = SpreadCost(wide);
  }
  return best;
}

SpreadConvolution::SpreadConvolution(const ConvShape& shape, int64_t pixels)
    : shape_(shape), pixels_(pixels), wide_(SpreadShape(shape, pixels)) {}

Tensor SpreadConvolution::Spread(const Tensor& filter) const {
  const WindowAxis& w = shape_.window.axes[2];
  const int64_t outputs = shape_.output_channels;
  const int64_t run = w.size * shape_.input_channels;
  const int64_t wide_run = wide_.window.axes[2].size * shape_.input_channels;
  const int64_t width = NativePanelFormat().Padded(wide_.output_channels);
  Tensor spread = Tensor::Zeros(DType::kFloat, {shape_.window.Taps() / w.size * wide_run, width});
  float* const to = spread.mutable_data<float>();
  for (int64_t row = 0; row < filter.elements() / outputs; ++row) {
    for (int64_t pixel = 0; pixel < pixels_; ++pixel) {
      const int64_t wide_row = row / run * wide_run + row % run + pixel * w.stride * shape_.input_channels;
      std::copy_n(filter.data<float>() + row * outputs, outputs, to + wide_row * width + pixel * outputs);
    }
  }
  return spread;
}

bool SpreadConvolution::Convolve(const Tensor& input, const Tensor& spread, float* output) const {
  constexpr int64_t kRowsAtOnce = 24;
  const int64_t width = NativePanelFormat().width;
  ImagePatches patches(wide_, input);
  const MatMulShape all = patches.TimesFilter();
  // Blocks of whole filter rows give equal windows equal sums, wherever they lie.
  const int64_t block_depth =
      std::max<int64_t>(kBlockDepth / all.patches.run_length, 1) * all.patches.run_length;
  const int64_t across = wide_.window.axes[2].output;
  const int64_t line_floats = shape_.window.axes[2].output * shape_.output_channels;
  std::atomic<bool> is_finite = true;
  ParallelItems(CeilDiv(all.m, kRowsAtOnce), static_cast<double>(kRowsAtOnce * spread.elements()) / 100,
                [&](Items& blocks) {
                  alignas(64) float sums[kRowsAtOnce * kMaxPanelWidth] = {};
                  while (const std::optional<int64_t> block = blocks.Next()) {
                    const int64_t first = *block * kRowsAtOnce;
                    const int64_t rows = std::min(kRowsAtOnce, all.m - first);
                    for (int64_t depth = 0; depth < all.k; depth += block_depth) {
                      MultiplyPanel({.rows = rows,
                                     .depth = std::min(block_depth, all.k - depth),
                                     .columns = spread.dim(1),
                                     .a = patches.image().data<float>(),
                                     .a_depth_stride = 1,
                                     .patches = all.patches.From(first, depth),
                                     .b = spread.data<float>() + depth * spread.dim(1),
                                     .b_stride = spread.dim(1),
                                     .c = sums,
                                     .c_stride = width,
                                     .earlier = depth > 0 ? sums : nullptr});
                    }
                    if (!std::isfinite(LargestMagnitude(sums, rows * width))) is_finite = false;
                    for (int64_t row = first; row < first + rows; ++row) {
                      const int64_t at = row % across * all.n;
                      std::copy_n(sums + (row - first) * width, std::min(all.n, line_floats - at),
                                  output + row / across * line_floats + at);
                    }
                  }
                });
  return is_finite;
}

}  // namespace runnel
