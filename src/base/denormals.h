#pragma once

#include <cstdint>

namespace runnel {

// While one lives, this thread takes subnormal floats for zero, as TensorFlow's kernels do. Arithmetic on
// them would be a hundred times slower. The threads that OpenMP starts meanwhile inherit the setting.
class FlushDenormals {
 public:
  FlushDenormals() : before_(Mode()) {
    if ((before_ & kBits) != kBits) SetMode(before_ | kBits);
  }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() {
    if ((before_ & kBits) != kBits) SetMode(before_);
  }

 private:
#if defined(__x86_64__)
  static constexpr uint32_t kBits = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero.
  static uint32_t Mode() { return __builtin_ia32_stmxcsr(); }
  static void SetMode(uint32_t mode) { __builtin_ia32_ldmxcsr(mode); }
#else
  static constexpr uint32_t kBits = 1U << 24;  // FPCR's flush-to-zero.
  static uint32_t Mode() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return static_cast<uint32_t>(mode);
  }
  static void SetMode(uint32_t mode) { asm volatile("msr fpcr, %0" : : "r"(uint64_t{mode})); }
#endif

  uint32_t before_;
};

}  // namespace runnel
