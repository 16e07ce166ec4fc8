#pragma once

// Elementwise loops that the compiler vectorises, for formulas that mix widths and so are long in Highway.
// A source that uses them needs the compile options that `runnel_ops` has.

#include <cmath>
#include <cstdint>

#include "base/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/vector_instructions.h"

namespace runnel {
namespace simd_loop {

// The body is copied, so that no store can be thought to change what it captured.
template <class Body>
[[gnu::flatten]] void Run(int64_t begin, int64_t end, const Body& shared) {
  const Body body = shared;
#pragma omp simd
  for (int64_t i = begin; i < end; ++i) body(i);
}

#if defined(__x86_64__)
template <class Body>
[[gnu::target("avx2,fma"), gnu::flatten]] void RunAvx2(int64_t begin, int64_t end, const Body& body) {
  Run(begin, end, body);
}

template <class Body>
[[gnu::target("avx512vl,avx512bw,avx512dq,fma"), gnu::flatten]] void RunAvx512(int64_t begin, int64_t end,
                                                                               const Body& body) {
  Run(begin, end, body);
}
#endif

}  // namespace simd_loop

// Calls body(i) over [begin, end). The body captures by value, and no call depends on another.
template <class Body>
void SimdLoop(int64_t begin, int64_t end, const Body& body) {
#if defined(__x86_64__)
  const int bits = WidestVectorBits();
  if (bits == 512) return simd_loop::RunAvx512(begin, end, body);
  if (bits == 256) return simd_loop::RunAvx2(begin, end, body);
#endif
  simd_loop::Run(begin, end, body);
}

// out[i] = function(x[i]) over [begin, end). `out` may be `x`.
template <class From, class To, class Function>
void SimdMap(const From* x, int64_t begin, int64_t end, To* out, const Function& function) {
  SimdLoop(begin, end, [=](int64_t i) { out[i] = function(x[i]); });
}

template <class From, class To, class Function>
void ParallelMap(const From* x, int64_t count, To* out, const Function& function) {
  ParallelFor(count, kVectorElementNs,
              [&](int64_t begin, int64_t end) { SimdMap(x, begin, end, out, function); });
}

// Keeps NaN, and gives `low` if the ends are crossed. Unlike std::clamp it returns no reference, whose choice
// would be a branch.
template <class T>
T Clip(T x, T low, T high) {
  x = high < x ? high : x;
  return x < low ? low : x;
}

// std::round, which has no vector instruction on x86.
inline float RoundAway(float x) { return std::trunc(x + std::copysign(0x1.fffffep-2F, x)); }

}  // namespace runnel
