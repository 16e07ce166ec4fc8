#pragma once

#include <stdint.h>

namespace runnel::device {

// The few calls that a Hexagon program makes of Linux, or of QEMU in its place.

// A failure is minus the error's number.
inline int32_t SystemCall(int32_t number, uint32_t a, uint32_t b = 0, uint32_t c = 0, uint32_t d = 0,
                          uint32_t e = 0) {
  register int32_t r6 asm("r6") = number;
  register uint32_t r0 asm("r0") = a;
  register uint32_t r1 asm("r1") = b;
  register uint32_t r2 asm("r2") = c;
  register uint32_t r3 asm("r3") = d;
  register uint32_t r4 asm("r4") = e;
  register uint32_t r5 asm("r5") = 0;
  asm volatile("trap0(#1)" : "+r"(r0) : "r"(r6), "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5) : "memory");
  return static_cast<int32_t>(r0);
}

inline bool TransferAll(int32_t number, uint32_t descriptor, const void* data, uint32_t count) {
  for (uint32_t done = 0; done < count;) {
    const int32_t moved =
        SystemCall(number, descriptor, reinterpret_cast<uintptr_t>(data) + done, count - done);
    if (moved <= 0) return false;
    done += moved;
  }
  return true;
}

inline bool ReadInput(void* data, uint32_t count) { return TransferAll(63, 0, data, count); }
inline bool WriteOutput(const void* data, uint32_t count) { return TransferAll(64, 1, data, count); }

// Whole pages, or null.
inline void* MapMemory(uint32_t bytes) {
  constexpr uint32_t kReadAndWrite = 3;
  constexpr uint32_t kPrivateAndAnonymous = 0x22;
  const int32_t address = SystemCall(222, 0, bytes, kReadAndWrite, kPrivateAndAnonymous, UINT32_MAX);
  return address < 0 && address > -4096 ? nullptr : __builtin_bit_cast(void*, address);
}

[[noreturn]] inline void Exit(uint32_t status) {
  SystemCall(94, status);
  __builtin_unreachable();
}

}  // namespace runnel::device
