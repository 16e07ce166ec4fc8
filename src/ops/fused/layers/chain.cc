#include "ops/fused/layers/chain.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "kernels/dnn/coded_rows.h"

namespace runnel {

void TensorStatistics::Take(CodedRows floats, int64_t images, int64_t pixels, int64_t channels) {
  const std::lock_guard lock(mutex);
  image_pixels = std::max(image_pixels, pixels);
  squares.resize(channels);
  for (int64_t row = 0; row < images * pixels; ++row) {
    const float* const values = floats.From(row).floats();
    const double largest = LargestMagnitude(values, channels);
    if (!std::isfinite(largest)) continue;
    ++rows;
    range.Take(std::span(values, channels));
    largest_squares += largest * largest;
    for (int64_t channel = 0; channel < channels; ++channel)
      squares[channel] += static_cast<double>(values[channel]) * values[channel];
  }
}

std::shared_ptr<LayerChain> LayerChain::Of(const Attrs& attrs) {
  const auto* const holder = std::get_if<Tensor>(attrs.Find("chain"));
  if (holder == nullptr || holder->dtype() != DType::kVariant || holder->elements() != 1) return nullptr;
  return std::dynamic_pointer_cast<LayerChain>(holder->scalar<Variant>());
}

EncodedVariant LayerChain::Encode() const { throw Unimplemented("a fused graph cannot be saved or sent"); }

}  // namespace runnel
