#include "kernels/dnn/byte_product.h"

#include <cstring>

#include "base/parallel.h"
#include "kernels/dnn/image_patches.h"
#include "kernels/dnn/narrow_weights.h"
#include "kernels/dnn/tiled_product.h"

namespace runnel {
namespace {

// Flipping this bit turns a signed byte into an unsigned one that is so much larger, and back.
constexpr int kSignBit = 128;

enum PackedPart : int64_t { kBytePanels, kByteStarts };

bool IsSignedByte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kQInt8; }

void FlipBytes(const uint8_t* from, int64_t count, uint8_t bits, uint8_t* to) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = from[i] ^ bits;
}

Tensor SignedWeights(const Tensor& filter) {
  Tensor weights(DType::kInt8, filter.shape());
  FlipBytes(static_cast<const uint8_t*>(filter.raw()), filter.elements(),
            IsSignedByte(filter.dtype()) ? 0 : kSignBit, static_cast<uint8_t*>(weights.mutable_raw()));
  return weights;
}

// Flat images as unsigned codes, with their padding, and with each pixel in whole words.
Tensor PaddedCodes(const Window& window, int64_t channels, const Tensor& input, uint8_t zero) {
  const WindowAxis& h = window.axes[1];
  const WindowAxis& w = window.axes[2];
  const int64_t height = h.padding + h.input + h.PaddingAfter();
  const int64_t stride = InWholeWords(channels, {Precision::kInt8});
  Tensor padded(DType::kUInt8, {window.batch * height, (w.padding + w.input + w.PaddingAfter()) * stride});
  auto* const out = padded.mutable_data<uint8_t>();
  const uint8_t bits = IsSignedByte(input.dtype()) ? kSignBit : 0;
  const int64_t run = stride == channels ? w.input : 1;
  ParallelFor(padded.dim(0), static_cast<double>(padded.dim(1)) / 20, [&](int64_t begin, int64_t end) {
    if (padded.elements() != input.elements())
      std::memset(out + begin * padded.dim(1), zero, (end - begin) * padded.dim(1));
    for (int64_t row = begin; row < end; ++row) {
      const int64_t y = row % height - h.padding;
      for (int64_t x = 0; y >= 0 && y < h.input && x < w.input; x += run) {
        FlipBytes(static_cast<const uint8_t*>(input.raw()) +
                      ((row / height * h.input + y) * w.input + x) * channels,
                  run * channels, bits, out + row * padded.dim(1) + (w.padding + x) * stride);
      }
    }
  });
  return padded;
}

// Integer sums lose nothing, so each is made in one piece.
Tensor MultiplyWords(MatMulShape shape, int64_t columns, const Tensor& a, const Tensor& panels,
                     const Tensor& starts) {
  constexpr int64_t kRowsAtOnce = 48;
  const PanelFormat& format = NativePanelFormat();
  shape.n = columns;
  Tensor sums(DType::kInt32, {shape.m, columns});
  auto* const out = sums.mutable_data<int32_t>();
  const int64_t blocks = CeilDiv(shape.m, kRowsAtOnce);
  const int64_t across = CeilDiv(columns, format.width);
  const bool is_by_columns = shape.m < columns;
  ParallelItems(blocks * across, ProductCostNs(shape) / static_cast<double>(blocks * across),
                [&](Items& tiles) {
                  while (const std::optional<int64_t> tile = tiles.Next()) {
                    const int64_t row = (is_by_columns ? *tile % blocks : *tile / across) * kRowsAtOnce;
                    const int64_t column = (is_by_columns ? *tile / blocks : *tile % across) * format.width;
                    const int64_t width = std::min(format.width, columns - column);
                    MultiplyPanel({.rows = std::min(kRowsAtOnce, shape.m - row),
                                   .depth = shape.k,
                                   .columns = width,
                                   .a = static_cast<const float*>(a.raw()),
                                   .a_depth_stride = 1,
                                   .patches = shape.patches.From(row, 0),
                                   .b = panels.data<float>() + column * shape.k,
                                   .b_stride = format.Padded(width),
                                   .c = out + row * columns + column,
                                   .c_stride = columns,
                                   .arithmetic = {Precision::kInt8, starts.data<int32_t>() + column, true}});
                  }
                });
  return sums;
}

}  // namespace

std::optional<Tensor> ByteProduct::Convolve(const ConvShape& shape, ByteOperand input,
                                            ByteOperand filter) const {
  const int64_t zero = input.zero + (IsSignedByte(input.codes.dtype()) ? kSignBit : 0);
  const int64_t weight_zero = filter.zero - (IsSignedByte(filter.codes.dtype()) ? 0 : kSignBit);
  if (!NativePanelFormat().Has(Precision::kInt8) || shape.MultiplyAdds() == 0 ||
      input.codes.elements() == 0 || zero < 0 || zero > UINT8_MAX || std::abs(weight_zero) > kSignBit ||
      !ImagePatches::Suits(shape)) {
    return std::nullopt;
  }
  const int64_t taps = shape.window.Taps();
  const int64_t columns = shape.output_channels;
  const Tensor panels = packed_.Get(filter.codes, {kBytePanels},
                                    [&] { return PackWords(SignedWeights(filter.codes), taps, columns); });
  const Tensor starts = packed_.Get(filter.codes, {kByteStarts, zero}, [&] {
    return StartsOfSums(SignedWeights(filter.codes), columns, static_cast<int>(zero));
  });
  const Tensor codes =
      PaddedCodes(shape.window, shape.input_channels, input.codes, static_cast<uint8_t>(zero));
  PatchMatrix patches({shape.window, CeilDiv(shape.input_channels, 4), columns});
  const MatMulShape product = patches.TimesFilter();
  Tensor sums = MultiplyWords(product, columns, codes, panels, starts);
  if (weight_zero == 0) return sums;

  // Each sum is too large by the weights' zero times the sum of its inputs, which a column of ones gives.
  Tensor ones(DType::kInt8, {taps * shape.input_channels});
  std::ranges::fill(ones.mutable_span<int8_t>(), 1);
  const Tensor totals = MultiplyWords(product, 1, codes, PackWords(ones, taps, 1),
                                      StartsOfSums(ones, 1, static_cast<int>(zero)));
  auto* const out = sums.mutable_data<int32_t>();
  ParallelFor(product.m, static_cast<double>(columns) / 8, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int32_t excess = totals.data<int32_t>()[row] * static_cast<int32_t>(weight_zero);
#pragma omp simd
      for (int64_t column = 0; column < columns; ++column) out[row * columns + column] -= excess;
    }
  });
  return sums;
}

std::optional<Tensor> ByteProduct::Multiply(ByteOperand a, ByteOperand b) const {
  const int64_t depth = b.codes.dim(0);
  if (depth == 0) return std::nullopt;
  return Convolve({{.batch = a.codes.elements() / depth}, depth, b.codes.dim(1)}, a, b);
}

}  // namespace runnel
