#include "device/kernels/maths.h"

namespace runnel::device {
namespace {

// ln 2 in two parts, of which the first times any exponent is exact.
constexpr float kLn2High = 0x1.62ep-1F;
constexpr float kLn2Low = 0x1.0bfbe8p-15F;
constexpr float kOverSqrtPi = 0.56418958354775629F;

float PowerOfTwo(int32_t exponent) { return __builtin_bit_cast(float, (exponent + 127) << 23); }

// Taylor's series, for |x| up to ln 2 / 2.
float SmallExpm1(float x) {
  const float tail = 1.0F / 24 + x * (1.0F / 120 + x * (1.0F / 720 + x * (1.0F / 5040)));
  return x + x * x * (0.5F + x * (1.0F / 6 + x * tail));
}

// Taylor's series, for |x| up to 1.
float SmallErf(float x) {
  float term = x;
  float sum = x;
  for (int n = 1; n < 12; ++n) {
    term *= -x * x / static_cast<float>(n);
    sum += term / static_cast<float>(2 * n + 1);
  }
  return 2 * kOverSqrtPi * sum;
}

// Laplace's continued fraction, for x from 1 on.
float LargeErfc(float x) {
  if (x > 11) return 0;
  float fraction = x;
  for (int n = x < 2 ? 48 : 16; n > 0; --n) fraction = x + 0.5F * static_cast<float>(n) / fraction;
  // The square of the upper bits is exact.
  const float upper = __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, x) & 0xfffff000U);
  return Exp(-upper * upper) * Exp((upper - x) * (upper + x)) * kOverSqrtPi / fraction;
}

}  // namespace

float Floor(float x) {
  if (!(Abs(x) < 0x1p23F) || x == 0) return x;
  const auto whole = static_cast<float>(static_cast<int32_t>(x));
  return whole > x ? whole - 1 : whole;
}

float Exp(float x) {
  if (IsNan(x)) return x;
  if (x > 89) return kInfinity;
  if (x < -104) return 0;
  const float n = Round(x * 1.44269504F);
  const auto exponent = static_cast<int32_t>(n);
  // In two halves, since the whole may lie outside the normal exponents.
  return (1 + SmallExpm1(x - n * kLn2High - n * kLn2Low)) * PowerOfTwo(exponent / 2) *
         PowerOfTwo(exponent - exponent / 2);
}

float Expm1(float x) { return Abs(x) < 0.34F ? SmallExpm1(x) : Exp(x) - 1; }

float Log(float x) {
  if (IsNan(x) || x == kInfinity) return x;
  if (x <= 0) return x == 0 ? -kInfinity : __builtin_nanf("");
  const bool is_tiny = x < 0x1p-126F;
  const auto bits = __builtin_bit_cast(int32_t, is_tiny ? x * 0x1p24F : x);
  // What is left lies between the square roots of 1/2 and 2.
  const int32_t exponent = (bits - 0x3f3504f3) >> 23;
  const float rest = __builtin_bit_cast(float, bits - exponent * (1 << 23));
  const float s = (rest - 1) / (rest + 1);
  const float z = s * s;
  const float series = 2 * s + 2 * s * z * (1.0F / 3 + z * (1.0F / 5 + z * (1.0F / 7 + z * (1.0F / 9))));
  const auto n = static_cast<float>(exponent - (is_tiny ? 24 : 0));
  return n * kLn2High + (series + n * kLn2Low);
}

float Log1p(float x) {
  const float sum = 1 + x;
  return sum == 1 || x == kInfinity ? x : Log(sum) * (x / (sum - 1));
}

float Tanh(float x) {
  const float grown = Expm1(2 * Min(Abs(x), 10));
  return __builtin_copysignf(grown / (grown + 2), x);
}

float Erf(float x) { return Abs(x) < 1 ? SmallErf(x) : __builtin_copysignf(1 - LargeErfc(Abs(x)), x); }

float Erfc(float x) { return x >= 1 ? LargeErfc(x) : 1 - Erf(x); }

}  // namespace runnel::device
