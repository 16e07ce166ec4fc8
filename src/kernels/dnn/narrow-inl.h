// The instructions for bfloat16 and int8. Highway has none for their dot products, and the compiler offers
// them only to a function that is built for nothing less, so they are written as assembly. Nothing may run
// them unless HasInstructionsFor says so. Like any Highway header with code, this is compiled once for each
// target.
#if defined(RUNNEL_KERNELS_DNN_NARROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_KERNELS_DNN_NARROW_INL_H
#undef RUNNEL_KERNELS_DNN_NARROW_INL_H
#else
#define RUNNEL_KERNELS_DNN_NARROW_INL_H
#endif

#include <hwy/highway.h>

#if HWY_ARCH_X86
#include <cpuid.h>
#elif HWY_ARCH_ARM_A64
#include <sys/auxv.h>
#endif

#include "kernels/dnn/coding.h"
#include "kernels/vector_math-inl.h"

#undef RUNNEL_NEON
#define RUNNEL_NEON (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {

inline constexpr int64_t kLanes = hn::MaxLanes(FloatTag());
using IntTag = hn::RebindToSigned<FloatTag>;

// Whether any processor of this target has the instructions.
template <Precision kPrecision>
inline constexpr bool kTargetHas = kPrecision == Precision::kFloat32 || HWY_TARGET <= HWY_AVX3 ||
                                   RUNNEL_NEON || (kPrecision == Precision::kInt8 && HWY_TARGET == HWY_AVX2);

// NEON multiplies only bytes of like sign, so there each code counts as so much less.
inline constexpr int kCodeOffset = RUNNEL_NEON ? 128 : 0;

inline bool HasInstructionsFor(Precision precision) {
  [[maybe_unused]] const bool is_int8 = precision == Precision::kInt8;
  if (precision == Precision::kFloat32) return true;
#if HWY_TARGET <= HWY_AVX2
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  constexpr bool kIsWide = HWY_TARGET <= HWY_AVX3;
  __get_cpuid_count(7, kIsWide && is_int8 ? 0 : 1, &a, &b, &c, &d);
  if (!kIsWide) return is_int8 && (a & bit_AVXVNNI) != 0;
  return (is_int8 ? c & bit_AVX512VNNI : a & bit_AVX512BF16) != 0;
#elif RUNNEL_NEON
  return (is_int8 ? getauxval(AT_HWCAP) & HWCAP_ASIMDDP : getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#else
  return false;
#endif
}

// Adds to each lane of `sums` the dot product of the words of `a` and `b` there. A word is a float, two
// bfloat16 values, or four bytes: codes in `a` and signed weights in `b`. For those the sums are int32.
template <Precision kPrecision>
HWY_INLINE void AddDot(Floats a, Floats b, Floats& sums) {
  if constexpr (kPrecision == Precision::kFloat32) {
    sums = hn::MulAdd(a, b, sums);
    return;
  }
#if HWY_TARGET <= HWY_AVX2 || RUNNEL_NEON
  // GCC keeps an array in memory if assembly writes to one of its elements.
  auto raw = sums.raw;
#if HWY_TARGET <= HWY_AVX3
  if constexpr (kPrecision == Precision::kBFloat16) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  }
#elif HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(a.raw), "x"(b.raw));
#else
  if constexpr (kPrecision == Precision::kBFloat16) {
    asm(".arch armv8.2-a+crypto+dotprod+bf16\nbfdot %0.4s, %1.8h, %2.8h"
        : "+w"(raw)
        : "w"(a.raw), "w"(b.raw));
  } else {
    a = hn::Xor(a, hn::BitCast(FloatTag(), hn::Set(hn::Repartition<uint8_t, FloatTag>(), kCodeOffset)));
    asm(".arch armv8.2-a+crypto+dotprod+bf16\nsdot %0.4s, %1.16b, %2.16b"
        : "+w"(raw)
        : "w"(a.raw), "w"(b.raw));
  }
#endif
  sums.raw = raw;
#endif
}

// Loads and stores one vector of floats in a coding. Each touches only the first `count` numbers when that is
// less than a vector.
template <Precision kPrecision>
class Coder {
 public:
  using Number = std::conditional_t<kPrecision == Precision::kFloat32, float,
                                    std::conditional_t<kPrecision == Precision::kInt8, uint8_t, uint16_t>>;

  HWY_INLINE explicit Coder(const Coding& coding = {}) : step_(coding.step), zero_(coding.zero) {}

  HWY_INLINE Floats Load(const void* numbers, int64_t at, int64_t count) const {
    const Number* const from = static_cast<const Number*>(numbers) + at;
    const auto stored = HWY_LIKELY(count >= kLanes) ? hn::LoadU(Tag(), from) : LoadFirst(Tag(), from, count);
    if constexpr (kPrecision == Precision::kFloat32) {
      return stored;
    } else if constexpr (kPrecision == Precision::kBFloat16) {
      return hn::BitCast(FloatTag(), hn::ShiftLeft<16>(hn::PromoteTo(IntTag(), stored)));
    } else {
      return (hn::ConvertTo(FloatTag(), hn::PromoteTo(IntTag(), stored)) - Splat(zero_)) * Splat(step_);
    }
  }

  HWY_INLINE void Store(Floats value, void* numbers, int64_t at, int64_t count) const {
    Number* const to = static_cast<Number*>(numbers) + at;
    if (HWY_LIKELY(count >= kLanes)) return hn::StoreU(Encode(value), Tag(), to);
    StoreFirst(Encode(value), Tag(), to, count);
  }

 private:
  using Tag = hn::Rebind<Number, FloatTag>;

  // To the nearest, and codes also into their range.
  HWY_INLINE hn::Vec<Tag> Encode(Floats value) const {
    if constexpr (kPrecision == Precision::kFloat32) {
      return value;
    } else if constexpr (kPrecision == Precision::kBFloat16) {
      auto narrow = hn::Zero(Tag());
#if HWY_TARGET <= HWY_AVX3
      asm("vcvtneps2bf16 %1, %0" : "=v"(narrow.raw) : "v"(value.raw));
#elif RUNNEL_NEON
      asm(".arch armv8.2-a+crypto+dotprod+bf16\nbfcvtn %0.4h, %1.4s" : "=w"(narrow.raw) : "w"(value.raw));
#endif
      return narrow;
    } else {
      const Floats code = hn::Max(hn::MulAdd(value, Splat(1 / step_), Splat(zero_)), Splat(0));
#if HWY_TARGET <= HWY_AVX3
      return {_mm512_maskz_cvtusepi32_epi8(0xFFFF, _mm512_maskz_cvtps_epu32(0xFFFF, code.raw))};
#else
      return hn::DemoteTo(Tag(), hn::NearestInt(code));
#endif
    }
  }

  float step_;
  float zero_;
};

// Calls body(coder) with the Coder of `coding`, or of floats alone unless kMayBeNarrow.
template <bool kMayBeNarrow = true, class Body>
HWY_INLINE void WithCoder(const Coding& coding, const Body& body) {
  if constexpr (kMayBeNarrow && kTargetHas<Precision::kBFloat16>) {
    if (coding.precision == Precision::kBFloat16) return body(Coder<Precision::kBFloat16>());
  }
  if constexpr (kMayBeNarrow && kTargetHas<Precision::kInt8>) {
    if (coding.precision == Precision::kInt8) return body(Coder<Precision::kInt8>(coding));
  }
  body(Coder<Precision::kFloat32>());
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
