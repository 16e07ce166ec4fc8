// Register tiles: small arrays of float vectors that a loop accumulates into and then stores.
// Like any Highway header with code, this is compiled once for each target.
#if defined(RUNNEL_KERNELS_DNN_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_KERNELS_DNN_TILE_INL_H
#undef RUNNEL_KERNELS_DNN_TILE_INL_H
#else
#define RUNNEL_KERNELS_DNN_TILE_INL_H
#endif

#include <hwy/highway.h>

#include "kernels/dnn/epilogue.h"
#include "kernels/dnn/narrow-inl.h"

#define RUNNEL_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {

inline constexpr int kVectorRegisters = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;

// Fully unrolled, so that an array indexed by the two counters can live in registers.
template <int kRows, int kVectors, class Body>
HWY_INLINE void ForEach(const Body& body) {
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) body(r, v);
  }
}

// These two touch only the first `count` floats when that is less than a vector.
HWY_INLINE Floats LoadUpTo(const float* from, int64_t count) {
  return Coder<Precision::kFloat32>().Load(from, 0, count);
}

HWY_INLINE void StoreUpTo(Floats value, float* to, int64_t count) {
  Coder<Precision::kFloat32>().Store(value, to, 0, count);
}

HWY_INLINE void Transpose4x4(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
#if HWY_TARGET == HWY_SCALAR
  ForEach<4, 4>([&](int r, int c) { to[c * to_stride + r] = from[r * from_stride + c]; });
#else
  const hn::Full128<float> d;
  const auto r0 = hn::LoadU(d, from);
  const auto r1 = hn::LoadU(d, from + from_stride);
  const auto r2 = hn::LoadU(d, from + 2 * from_stride);
  const auto r3 = hn::LoadU(d, from + 3 * from_stride);
  const auto low02 = hn::InterleaveLower(d, r0, r2);
  const auto low13 = hn::InterleaveLower(d, r1, r3);
  const auto high02 = hn::InterleaveUpper(d, r0, r2);
  const auto high13 = hn::InterleaveUpper(d, r1, r3);
  hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
  hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + to_stride);
  hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * to_stride);
#endif
}

// A NaN stays one. Only on x86 do Min and Max pass on their second operand's.
HWY_INLINE Floats Clamp(Floats x, Floats low, Floats high) {
  const Floats clamped = hn::Min(high, hn::Max(low, x));
  return HWY_TARGET <= HWY_AVX2 ? clamped : KeepNaN(x, clamped);
}

template <int kRows, int kVectors>
HWY_INLINE void ActivateTile(Floats (&tile)[kRows][kVectors], const Activation& activation) {
  if (activation.kind == Activation::kNone) return;
  const FloatTag d;
  if (activation.kind == Activation::kLoop) {
    HWY_ALIGN float values[kRows][kVectors][kLanes];
    ForEach<kRows, kVectors>([&](int r, int v)
                                 RUNNEL_INLINE_LAMBDA { hn::Store(tile[r][v], d, values[r][v]); });
    activation.loop(values, values, kRows * kVectors * kLanes);
    ForEach<kRows, kVectors>([&](int r, int v)
                                 RUNNEL_INLINE_LAMBDA { tile[r][v] = hn::Load(d, values[r][v]); });
    return;
  }
  if (activation.kind == Activation::kLeakyRelu) {
    const Floats slope = hn::Set(d, activation.slope);
    ForEach<kRows, kVectors>([&](int r, int v) RUNNEL_INLINE_LAMBDA {
      tile[r][v] = hn::IfThenElse(hn::Gt(tile[r][v], hn::Zero(d)), tile[r][v], hn::Mul(tile[r][v], slope));
    });
    return;
  }
  const Floats top = hn::Set(d, activation.kind == Activation::kRelu6 ? 6 : __builtin_inff());
  ForEach<kRows, kVectors>([&](int r, int v)
                               RUNNEL_INLINE_LAMBDA { tile[r][v] = Clamp(tile[r][v], hn::Zero(d), top); });
}

// Where a tile's first element lies in an array, and how far apart its rows.
struct TilePlace {
  int64_t offset;
  int64_t row_stride;
};

// Applies the epilogue and stores `columns` numbers of each row, of which only the last vector may be
// partial.
template <bool kMayBeNarrow, int kRows, int kVectors>
HWY_INLINE void StoreTile(Floats (&tile)[kRows][kVectors], const Epilogue& epilogue, TilePlace in_residual,
                          void* out, TilePlace in_out, int64_t columns) {
  const auto count = [&](int v)
                         RUNNEL_INLINE_LAMBDA { return v + 1 < kVectors ? kLanes : columns - v * kLanes; };
  const bool has_bias = epilogue.bias != nullptr;
  const bool has_scale = epilogue.scale != nullptr;
  if (has_scale || has_bias) {
    ForEach<1, kVectors>([&](int, int v) RUNNEL_INLINE_LAMBDA {
      const Floats scale = has_scale ? LoadUpTo(epilogue.scale + v * kLanes, count(v)) : Splat(1);
      const Floats bias = has_bias ? LoadUpTo(epilogue.bias + v * kLanes, count(v)) : Splat(-0.0F);
      ForEach<kRows, 1>([&](int r, int)
                            RUNNEL_INLINE_LAMBDA { tile[r][v] = hn::MulAdd(tile[r][v], scale, bias); });
    });
  }
  if (const void* const residual = epilogue.residual) {
    WithCoder<kMayBeNarrow>(epilogue.residual_coding, [&](const auto coder) RUNNEL_INLINE_LAMBDA {
      ForEach<kRows, kVectors>([&](int r, int v) RUNNEL_INLINE_LAMBDA {
        tile[r][v] +=
            coder.Load(residual, in_residual.offset + r * in_residual.row_stride + v * kLanes, count(v));
      });
    });
  }
  ActivateTile(tile, epilogue.activation);
  WithCoder<kMayBeNarrow>(epilogue.result_coding, [&](const auto coder) RUNNEL_INLINE_LAMBDA {
    ForEach<kRows, kVectors>([&](int r, int v) RUNNEL_INLINE_LAMBDA {
      coder.Store(tile[r][v], out, in_out.offset + r * in_out.row_stride + v * kLanes, count(v));
    });
  });
}

// For floats, and a residual that is laid out as `out`.
template <int kRows, int kVectors>
HWY_INLINE void StoreTile(Floats (&tile)[kRows][kVectors], const Epilogue& epilogue, float* out,
                          int64_t offset, int64_t row_stride, int64_t columns) {
  StoreTile<false>(tile, epilogue, {offset, row_stride}, out, {offset, row_stride}, columns);
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
