#include "tensor/narrow.h"

#include <algorithm>
#include <cmath>

namespace runnel {
namespace {

constexpr uint8_t kSignBit = 0x80;

struct Float8Format {
  int mantissa_bits;
  int bias;
  // The bits of the largest finite value, and of what anything larger becomes.
  int largest;
  uint8_t overflow;
  // Where this is the sign bit alone, there is no negative zero.
  uint8_t nan;
};

const Float8Format& FormatOf(DType dtype) {
  static constexpr Float8Format kFormats[] = {{2, 15, 0x7B, 0x7C, 0x7E},
                                              {3, 7, 0x7E, 0x7F, 0x7F},
                                              {3, 8, 0x7F, kSignBit, kSignBit},
                                              {3, 11, 0x7F, kSignBit, kSignBit},
                                              {2, 16, 0x7F, kSignBit, kSignBit}};
  return kFormats[static_cast<int>(dtype) - static_cast<int>(DType::kFloat8E5M2)];
}

}  // namespace

float NarrowToFloat(DType dtype, uint8_t bits) {
  if (dtype == DType::kUInt4) return static_cast<float>(bits & 15);
  if (dtype == DType::kInt4) return static_cast<float>(((bits & 15) ^ 8) - 8);
  const Float8Format& format = FormatOf(dtype);
  const int magnitude = bits & ~kSignBit;
  const float sign = (bits & kSignBit) != 0 ? -1 : 1;
  if (magnitude == format.overflow && format.overflow != format.nan) return sign * INFINITY;
  if (bits == format.nan || magnitude > format.largest) return std::copysign(NAN, sign);
  const int exponent = std::max(magnitude >> format.mantissa_bits, 1);
  const int significand = magnitude - ((exponent - 1) << format.mantissa_bits);
  return sign * std::ldexp(static_cast<float>(significand), exponent - format.bias - format.mantissa_bits);
}

uint8_t ToFloat8(DType dtype, double value) {
  const Float8Format& format = FormatOf(dtype);
  const uint8_t sign = std::signbit(value) ? kSignBit : 0;
  if (std::isnan(value)) return sign | format.nan;
  if (std::isinf(value)) return sign | format.overflow;
  const int exponent = value == 0 ? 1 : std::max(std::ilogb(value) + format.bias, 1);
  const double significand = std::ldexp(std::abs(value), format.bias + format.mantissa_bits - exponent);
  const int magnitude =
      static_cast<int>(std::nearbyint(significand)) + ((exponent - 1) << format.mantissa_bits);
  if (magnitude > format.largest) return sign | format.overflow;
  return magnitude == 0 && format.nan == kSignBit ? 0 : sign | magnitude;
}

Tensor FromNarrow(const Tensor& x) {
  const std::span bytes(static_cast<const uint8_t*>(x.raw()), x.byte_size());
  const auto widen = [&]<class T>(T /*zero*/) {
    Tensor result(kDTypeOf<T>, x.shape());
    std::ranges::transform(bytes, result.mutable_data<T>(),
                           [&](uint8_t bits) { return static_cast<T>(NarrowToFloat(x.dtype(), bits)); });
    return result;
  };
  return IsFloat8(x.dtype()) ? widen(float{}) : widen(int8_t{});
}

Tensor ToNarrow(DType dtype, const Tensor& x) {
  Tensor result(dtype, x.shape());
  auto* const out = static_cast<uint8_t*>(result.mutable_raw());
  if (IsFloat8(dtype)) {
    std::ranges::transform(x.span<double>(), out, [&](double value) { return ToFloat8(dtype, value); });
  } else {
    std::ranges::transform(x.span<int8_t>(), out, [](int8_t value) { return value & 15; });
  }
  return result;
}

}  // namespace runnel
