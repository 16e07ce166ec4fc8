#pragma once

#include <stdint.h>

namespace runnel::device {

// There is no libm on a device. These are within a few units of the last place, and keep NaN.

inline constexpr float kInfinity = __builtin_inff();

inline bool IsNan(float x) { return __builtin_isnan(x); }
inline float Abs(float x) { return __builtin_fabsf(x); }
inline float Sqrt(float x) { return __builtin_sqrtf(x); }
// For Hexagon, clang turns a bare `a < b ? a : b` into an instruction that drops NaN.
inline float Min(float a, float b) { return __builtin_isunordered(a, b) ? a + b : a < b ? a : b; }
inline float Max(float a, float b) { return __builtin_isunordered(a, b) ? a + b : a > b ? a : b; }

float Floor(float x);
// Halves go away from zero.
inline float Round(float x) {
  if (!(Abs(x) < 0x1p23F)) return x;
  return static_cast<float>(static_cast<int32_t>(x + __builtin_copysignf(0x1.fffffep-2F, x)));
}

float Exp(float x);
float Expm1(float x);
float Log(float x);
float Log1p(float x);
float Tanh(float x);
float Erf(float x);
float Erfc(float x);

}  // namespace runnel::device
