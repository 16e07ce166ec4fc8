#pragma once

#include <cstdint>

namespace runnel {

// Gives this thread a floating-point mode while it lives, and then the mode and exception flags that it had.
class FloatMode {
 public:
  using Bits = uint32_t;

  // What kernels compute in, whatever the host has chosen: rounding to nearest, no traps, and subnormal
  // numbers taken for zero. TensorFlow's do likewise, since arithmetic on those would be a hundred times
  // slower. kStandard is the same with subnormal numbers.
#if defined(__x86_64__)
  static constexpr Bits kKernels = 0x9FC0;  // MXCSR.
  static constexpr Bits kStandard = 0x1F80;
#else
  static constexpr Bits kKernels = 1U << 24;  // FPCR.
  static constexpr Bits kStandard = 0;
#endif

  static Bits Current() { return Read() & ~kFlags; }

  explicit FloatMode(Bits mode = kKernels) : before_(Read()), differs_((before_ & ~kFlags) != mode) {
    if (differs_) Write(mode);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() {
    if (differs_) Write(before_);
  }

 private:
#if defined(__x86_64__)
  static constexpr Bits kFlags = 0x3F;
  static Bits Read() { return __builtin_ia32_stmxcsr(); }
  static void Write(Bits mode) { __builtin_ia32_ldmxcsr(mode); }
#else
  static constexpr Bits kFlags = 0;  // They have a register of their own.
  static Bits Read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return static_cast<Bits>(mode);
  }
  static void Write(Bits mode) { asm volatile("msr fpcr, %0" : : "r"(uint64_t{mode})); }
#endif

  Bits before_;
  bool differs_;
};

}  // namespace runnel
