// The functions that the compiler calls on its own. Debian has no build of its library for Hexagon.
#include <hexagon_types.h>
#include <stddef.h>
#include <stdint.h>

namespace {

struct Division {
  uint32_t quotient;
  uint32_t remainder;
};

Division Divide(uint32_t dividend, uint32_t divisor) {
  Division result{0, dividend};
  if (divisor == 0 || divisor > dividend) return result;
  for (int bit = __builtin_clz(divisor) - __builtin_clz(dividend); bit >= 0; --bit) {
    if (result.remainder < divisor << bit) continue;
    result.remainder -= divisor << bit;
    result.quotient |= 1U << bit;
  }
  return result;
}

uint32_t Magnitude(int32_t x) { return x < 0 ? 0U - x : x; }
int32_t WithSign(uint32_t magnitude, bool is_negative) { return is_negative ? 0U - magnitude : magnitude; }

}  // namespace

extern "C" {

void* memcpy(void* to, const void* from, size_t count) {
  auto* out = static_cast<uint8_t*>(to);
  const auto* in = static_cast<const uint8_t*>(from);
  for (; count >= sizeof(HVX_Vector); count -= sizeof(HVX_Vector)) {
    *reinterpret_cast<HVX_UVector*>(out) = *reinterpret_cast<const HVX_UVector*>(in);
    out += sizeof(HVX_Vector);
    in += sizeof(HVX_Vector);
  }
  while (count-- > 0) *out++ = *in++;
  return to;
}

void* memset(void* to, int value, size_t count) {
  for (auto* out = static_cast<uint8_t*>(to); count > 0; --count) *out++ = value;
  return to;
}

void __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void* to, const void* from, size_t count) {
  memcpy(to, from, count);
}

uint32_t __hexagon_udivsi3(uint32_t a, uint32_t b) { return Divide(a, b).quotient; }
uint32_t __hexagon_umodsi3(uint32_t a, uint32_t b) { return Divide(a, b).remainder; }
int32_t __hexagon_divsi3(int32_t a, int32_t b) {
  return WithSign(Divide(Magnitude(a), Magnitude(b)).quotient, (a < 0) != (b < 0));
}
int32_t __hexagon_modsi3(int32_t a, int32_t b) {
  return WithSign(Divide(Magnitude(a), Magnitude(b)).remainder, a < 0);
}

// Digit by digit, which rounds correctly.
float __hexagon_sqrtf(float x) {
  if (x < 0) return __builtin_nanf("");
  if (x == 0 || !(x < __builtin_inff())) return x;
  const bool is_tiny = x < 0x1p-126F;
  const auto bits = __builtin_bit_cast(uint32_t, is_tiny ? x * 0x1p24F : x);
  const int32_t exponent = static_cast<int32_t>(bits >> 23) - 127;
  uint64_t rest = uint64_t{(bits & 0x7fffff) | 0x800000} << (25 + (exponent & 1));
  uint64_t root = 0;
  for (uint64_t digit = uint64_t{1} << 48; digit != 0; digit >>= 2) {
    const bool fits = rest >= root + digit;
    if (fits) rest -= root + digit;
    root = (root >> 1) + (fits ? digit : 0);
  }
  // The root has one bit to spare, and its leading one adds itself to the exponent.
  const int32_t halved = (exponent >> 1) - (is_tiny ? 12 : 0);
  return __builtin_bit_cast(
      float, static_cast<uint32_t>((halved + 126) << 23) + static_cast<uint32_t>((root + 1) >> 1));
}

}  // extern "C"
