#include "kernels/dnn/image_patches.h"

#include <numeric>

#include "base/parallel.h"

namespace runnel {
namespace {

constexpr double kMostPaddedGrowth = 8;
// A padded image of this many floats is harmless, however small the image itself.
constexpr double kSmallImage = 16 << 20;

int64_t PaddedSize(const WindowAxis& axis) { return axis.padding + axis.input + axis.PaddingAfter(); }

Tensor Padded(const Window& window, int64_t channels, const Tensor& input) {
  const WindowAxis& d = window.axes[0];
  const WindowAxis& h = window.axes[1];
  const WindowAxis& w = window.axes[2];
  const int64_t depth = PaddedSize(d);
  const int64_t height = PaddedSize(h);
  const int64_t row_floats = PaddedSize(w) * channels;
  const int64_t rows = window.batch * depth * height;
  if (rows * row_floats == input.elements()) return input;

  Tensor padded(DType::kFloat, {rows, row_floats});
  ParallelFor(rows, 10 + static_cast<double>(row_floats) / 8, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t y = row % height - h.padding;
      const int64_t z = row / height % depth - d.padding;
      float* out = padded.mutable_data<float>() + row * row_floats;
      float* const row_end = out + row_floats;
      if (y >= 0 && y < h.input && z >= 0 && z < d.input) {
        const int64_t source = (row / (height * depth) * d.input + z) * h.input + y;
        out = std::fill_n(out, w.padding * channels, 0.0F);
        out = std::copy_n(input.data<float>() + source * w.input * channels, w.input * channels, out);
      }
      std::fill(out, row_end, 0.0F);
    }
  });
  return padded;
}

}  // namespace

bool ImagePatches::Suits(const ConvShape& shape) {
  const auto channels = static_cast<double>(shape.window.batch * shape.input_channels);
  double padded = channels;
  for (const WindowAxis& axis : shape.window.axes) padded *= static_cast<double>(PaddedSize(axis));
  return padded <= std::max(kSmallImage,
                            kMostPaddedGrowth * channels * static_cast<double>(shape.window.InputPixels()));
}

ImagePatches::ImagePatches(const ConvShape& shape, const Tensor& input)
    : PatchMatrix(shape), image_(Padded(shape.window, shape.input_channels, input)) {}

int64_t PatchMatrix::RowOffset(int64_t output_row) const {
  const auto& [d, h, w] = shape_.window.axes;
  const int64_t plane = output_row / h.output;
  const int64_t z = plane / d.output * PaddedSize(d) + plane % d.output * d.stride;
  return (z * PaddedSize(h) + output_row % h.output * h.stride) * PaddedSize(w) * shape_.input_channels;
}

int64_t PatchMatrix::TapOffset(int64_t tap) const {
  const auto& [d, h, w] = shape_.window.axes;
  const int64_t y = tap / (h.size * w.size) * d.dilation * PaddedSize(h) + tap / w.size % h.size * h.dilation;
  return (y * PaddedSize(w) + tap % w.size * w.dilation) * shape_.input_channels;
}

MatMulShape PatchMatrix::TimesFilter() {
  const Window& window = shape_.window;
  const WindowAxis& w = window.axes[2];
  const int64_t pixels = window.batch * window.OutputPixels();
  const int64_t step = w.stride * shape_.input_channels;
  row_offsets_ = Tensor(DType::kInt64, {pixels});
  auto* const offsets = row_offsets_.mutable_data<int64_t>();
  ParallelFor(pixels / w.output, 10 + static_cast<double>(w.output) / 2, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      int64_t* offset = offsets + row * w.output;
      for (int64_t left = w.output, at = RowOffset(row); left > 0; --left, at += step) *offset++ = at;
    }
  });
  // With one group and no dilation, the taps of a filter row lie side by side.
  const int64_t taps_in_run = w.dilation == 1 && shape_.groups == 1 ? w.size : 1;
  run_offsets_.clear();
  for (int64_t tap = 0; tap < window.Taps(); tap += taps_in_run) run_offsets_.push_back(TapOffset(tap));
  return {.m = pixels,
          .k = window.Taps() * shape_.GroupInputs(),
          .n = shape_.GroupOutputs(),
          .a = {0, 1},
          .b = {shape_.output_channels, 1},
          .c_row_stride = shape_.output_channels,
          .patches = {offsets, run_offsets_.data(), taps_in_run * shape_.GroupInputs()}};
}

MatMulShape PatchMatrix::TransposedTimesGradient() {
  const Window& window = shape_.window;
  const WindowAxis& w = window.axes[2];
  const int64_t pixels = window.batch * window.OutputPixels();
  const int64_t inputs = shape_.GroupInputs();
  row_offsets_ = Tensor(DType::kInt64, {window.Taps() * inputs});
  auto* const offsets = row_offsets_.mutable_data<int64_t>();
  for (int64_t tap = 0; tap < window.Taps(); ++tap)
    std::iota(offsets + tap * inputs, offsets + (tap + 1) * inputs, TapOffset(tap));
  run_offsets_.clear();
  for (int64_t row = 0; row < pixels / w.output; ++row) run_offsets_.push_back(RowOffset(row));
  return {.m = window.Taps() * inputs,
          .k = pixels,
          .n = shape_.GroupOutputs(),
          .a = {0, w.stride * shape_.input_channels},
          .b = {shape_.output_channels, 1},
          .c_row_stride = shape_.output_channels,
          .patches = {offsets, run_offsets_.data(), w.output}};
}

}  // namespace runnel
