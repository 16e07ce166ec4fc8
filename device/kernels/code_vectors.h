#pragma once

#include "device/image.h"

#ifdef __HVX__
#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>
#endif

namespace runnel::device {

// The inner loops of the 8-bit products, in HVX and in plain C++. Sums wrap, so the two agree in every bit.

struct alignas(kAlignment) Lanes {
  uint32_t of[kBlockColumns];
};

#ifdef __HVX__

static_assert(sizeof(HVX_Vector) == kAlignment, "compile with -mhvx-length=128b");

inline void Store(HVX_Vector vector, Lanes& lanes) { __builtin_memcpy(&lanes, &vector, kAlignment); }

// A plain load would silently round the address down.
inline HVX_Vector LoadUnaligned(const uint8_t* codes) { return *reinterpret_cast<const HVX_UVector*>(codes); }

inline uint32_t SumCodes(const uint8_t* patch, uint32_t bytes) {
  HVX_Vector sums = Q6_V_vzero();
  for (uint32_t at = 0; at < bytes; at += kAlignment)
    sums = Q6_Vuw_vrmpyacc_VuwVubRub(sums, *reinterpret_cast<const HVX_Vector*>(patch + at), 0x01010101);
  for (int32_t turn = kAlignment / 2; turn >= 4; turn /= 2)
    sums = Q6_Vw_vadd_VwVw(sums, Q6_V_vror_VR(sums, turn));
  return Q6_R_vextract_VR(sums, 0);
}

inline void MultiplyBlock(const uint8_t* patches, uint32_t pitch, const uint8_t* weights, uint32_t groups,
                          Lanes* sums) {
  using Group [[gnu::may_alias]] = int32_t;
  HVX_Vector totals[kPatchesAtOnce];
  for (HVX_Vector& total : totals) total = Q6_V_vzero();
  for (uint32_t group = 0; group < groups; ++group) {
    const HVX_Vector columns = reinterpret_cast<const HVX_Vector*>(weights)[group];
    for (uint32_t patch = 0; patch < kPatchesAtOnce; ++patch) {
      totals[patch] = Q6_Vuw_vrmpyacc_VuwVubRub(
          totals[patch], columns, reinterpret_cast<const Group*>(patches + patch * pitch)[group]);
    }
  }
  for (uint32_t patch = 0; patch < kPatchesAtOnce; ++patch) Store(totals[patch], sums[patch]);
}

// Sums the products of a vector's worth of channels. It may read past the last.
class ChannelSums {
 public:
  ChannelSums(uint8_t input_zero, uint8_t weight_zero)
      : input_zero_(Q6_Vb_vsplat_R(input_zero)), weight_zero_(Q6_Vb_vsplat_R(weight_zero)) {}

  void Add(const uint8_t* x, const uint8_t* w, uint32_t /*count*/) {
    const HVX_VectorPair a = Q6_Wh_vsub_VubVub(LoadUnaligned(x), input_zero_);
    const HVX_VectorPair b = Q6_Wh_vsub_VubVub(LoadUnaligned(w), weight_zero_);
    even_ = Q6_Ww_vmpyacc_WwVhVh(even_, Q6_V_lo_W(a), Q6_V_lo_W(b));
    odd_ = Q6_Ww_vmpyacc_WwVhVh(odd_, Q6_V_hi_W(a), Q6_V_hi_W(b));
  }

  // Each widening dealt the lanes out, the even ones to the lower half.
  void Write(uint32_t* y, uint32_t count) const {
    Lanes dealt[4];
    Store(Q6_V_lo_W(even_), dealt[0]);
    Store(Q6_V_lo_W(odd_), dealt[1]);
    Store(Q6_V_hi_W(even_), dealt[2]);
    Store(Q6_V_hi_W(odd_), dealt[3]);
    for (uint32_t i = 0; i < count; ++i) y[i] = dealt[i % 4].of[i / 4];
  }

 private:
  HVX_Vector input_zero_;
  HVX_Vector weight_zero_;
  HVX_VectorPair even_ = Q6_W_vcombine_VV(Q6_V_vzero(), Q6_V_vzero());
  HVX_VectorPair odd_ = even_;
};

#else

inline uint32_t SumCodes(const uint8_t* patch, uint32_t bytes) {
  uint32_t sum = 0;
  for (uint32_t i = 0; i < bytes; ++i) sum += patch[i];
  return sum;
}

inline void MultiplyBlock(const uint8_t* patches, uint32_t pitch, const uint8_t* weights, uint32_t groups,
                          Lanes* sums) {
  for (uint32_t patch = 0; patch < kPatchesAtOnce; ++patch) {
    Lanes totals{};
    const uint8_t* x = patches + patch * pitch;
    const uint8_t* w = weights;
    for (uint32_t group = 0; group < groups; ++group, x += kGroupRows) {
      for (uint32_t& total : totals.of) {
        total += x[0] * w[0] + x[1] * w[1] + x[2] * w[2] + x[3] * w[3];
        w += kGroupRows;
      }
    }
    sums[patch] = totals;
  }
}

class ChannelSums {
 public:
  ChannelSums(uint8_t input_zero, uint8_t weight_zero) : input_zero_(input_zero), weight_zero_(weight_zero) {}

  void Add(const uint8_t* x, const uint8_t* w, uint32_t count) {
    for (uint32_t i = 0; i < count; ++i) sums_[i] += (x[i] - input_zero_) * (w[i] - weight_zero_);
  }
  void Write(uint32_t* y, uint32_t count) const {
    for (uint32_t i = 0; i < count; ++i) y[i] = sums_[i];
  }

 private:
  int32_t input_zero_;
  int32_t weight_zero_;
  uint32_t sums_[kAlignment] = {};
};

#endif

}  // namespace runnel::device
