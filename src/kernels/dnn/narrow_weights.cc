#include "kernels/dnn/narrow_weights.h"

#include "base/parallel.h"
#include "kernels/dnn/tiled_product.h"

namespace runnel {
namespace {

// To [words, columns, the numbers of a word].
template <class Number>
void Interleave(const Number* from, int64_t taps, int64_t inputs, int64_t columns, Number* to) {
  constexpr int64_t kPerWord = sizeof(float) / sizeof(Number);
  const int64_t tap_words = CeilDiv(inputs, kPerWord);
  ParallelFor(taps * tap_words, static_cast<double>(columns * kPerWord) / 2, [&](int64_t begin, int64_t end) {
    for (int64_t word = begin; word < end; ++word) {
      for (int64_t place = 0; place < kPerWord; ++place) {
        const int64_t input = word % tap_words * kPerWord + place;
        const int64_t first = (word / tap_words * inputs + input) * columns;
        for (int64_t column = 0; column < columns; ++column)
          to[(word * columns + column) * kPerWord + place] = input < inputs ? from[first + column] : 0;
      }
    }
  });
}

}  // namespace

Tensor PackWords(const Tensor& weights, int64_t taps, int64_t columns) {
  const bool is_int8 = weights.dtype() == DType::kInt8;
  const int64_t inputs = weights.elements() / taps / columns;
  Tensor words(DType::kFloat, {taps * CeilDiv(inputs, is_int8 ? 4 : 2), columns});
  if (is_int8) {
    Interleave(weights.data<int8_t>(), taps, inputs, columns, static_cast<int8_t*>(words.mutable_raw()));
  } else {
    Interleave(static_cast<const uint16_t*>(weights.raw()), taps, inputs, columns,
               static_cast<uint16_t*>(words.mutable_raw()));
  }
  return PackPanels({.k = words.dim(0), .n = columns, .b = {columns, 1}}, words.data<float>());
}

Tensor StartsOfSums(const Tensor& weights, int64_t columns, int zero) {
  const PanelFormat& format = NativePanelFormat();
  Tensor starts = Tensor::Zeros(DType::kInt32, {format.Padded(columns)});
  auto* const sums = starts.mutable_data<int32_t>();
  const std::span<const int8_t> codes = weights.span<int8_t>();
  for (size_t first = 0; first < codes.size(); first += columns) {
    for (int64_t column = 0; column < columns; ++column) sums[column] += codes[first + column];
  }
  for (int32_t& sum : starts.mutable_span<int32_t>()) sum *= format.code_offset - zero;
  return starts;
}

}  // namespace runnel
