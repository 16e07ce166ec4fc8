#pragma once

#include "device/kernels/kernels.h"
#include "device/kernels/maths.h"

namespace runnel::device {

// NaN becomes the lowest.
inline float Clamp(float x, float lowest, float highest) {
  return x > highest ? highest : x > lowest ? x : lowest;
}
inline int32_t ToSum(float whole) { return static_cast<int32_t>(Clamp(whole, -0x1p31F, 0x1.fffffep30F)); }

// What 8-bit codes stand for: 256 evenly spaced values, shifted so that zero falls on a code. It is
// TensorFlow's mode MIN_FIRST.
struct CodeRange {
  CodeRange(float low, float high)
      : min(low),
        max(high),
        step((high - low) / 255),
        density(high == low ? 0 : 255 / (high - low)),
        zero(-Round(low * density)) {}
  // From two inputs in a row.
  static CodeRange Of(const Call& c, uint32_t min_input) {
    return {*c.Read(min_input), *c.Read(min_input + 1)};
  }

  float Value(uint8_t code) const { return min == max ? min : (static_cast<float>(code) - zero) * step; }
  uint8_t Code(float value) const {
    return static_cast<uint8_t>(Clamp(Round(value * density) + zero, 0, 255));
  }

  float min;
  float max;
  float step;
  float density;
  // It lies outside the codes if the range leaves zero out.
  float zero;
};

// The same for 32-bit sums.
struct SumRange {
  SumRange(float low, float high) : middle(low / 2 + high / 2), step((high / 2 - low / 2) * 0x1p-31F) {}
  static SumRange Of(const Call& c, uint32_t min_input) {
    return {*c.Read(min_input), *c.Read(min_input + 1)};
  }

  float Value(int32_t sum) const { return static_cast<float>(sum) * step + middle; }

  float middle;
  float step;
};

// Most quantised ops give their range as their second and third outputs.
inline void WriteRange(const Call& c, float min, float max) {
  *c.Write(1) = min;
  *c.Write(2) = max;
}

}  // namespace runnel::device
