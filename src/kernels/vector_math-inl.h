// Functions of float vectors, within a few units in the last place over the whole range of inputs.
// Highway includes this file once for each target, hence the guard that toggles.
#if defined(RUNNEL_KERNELS_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUNNEL_KERNELS_VECTOR_MATH_INL_H
#undef RUNNEL_KERNELS_VECTOR_MATH_INL_H
#else
#define RUNNEL_KERNELS_VECTOR_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// The first `count` lanes, fewer than a whole vector. The others are zero.
template <class D>
HWY_INLINE hn::Vec<D> LoadFirst(D d, const hn::TFromD<D>* from, size_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
  std::memcpy(lanes, from, count * sizeof(*from));
  return hn::Load(d, lanes);
#else
  return hn::MaskedLoad(hn::FirstN(d, count), d, from);
#endif
}

template <class D>
HWY_INLINE void StoreFirst(hn::Vec<D> value, D d, hn::TFromD<D>* to, size_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(D())];
  hn::Store(value, d, lanes);
  std::memcpy(to, lanes, count * sizeof(*to));
#else
  hn::BlendedStore(value, hn::FirstN(d, count), d, to);
#endif
}

// A mask as one bool for each lane.
template <class D>
HWY_INLINE auto ToBools(D d, hn::Mask<D> mask) {
  constexpr hn::RebindToUnsigned<D> words;
  const auto ones = hn::And(hn::BitCast(words, hn::VecFromMask(d, mask)), hn::Set(words, 1));
  return hn::TruncateTo(hn::Rebind<uint8_t, D>(), ones);
}

// What a loop stores for a function's result, which is a vector of T or a mask.
template <class T, class Result>
HWY_INLINE auto ToStored(Result result) {
  if constexpr (std::is_same_v<Result, hn::Mask<hn::ScalableTag<T>>>) {
    return ToBools(hn::ScalableTag<T>(), result);
  } else {
    return result;
  }
}

// The larger and the smaller, or NaN if either is.
template <class V>
HWY_INLINE V MaxOrNaN(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(b)), b, a);
}
template <class V>
HWY_INLINE V MinOrNaN(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Lt(b, a), hn::IsNaN(b)), b, a);
}

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;

HWY_INLINE Floats Splat(float value) { return hn::Set(FloatTag(), value); }
template <class V>
HWY_INLINE V KeepNaN(V x, V y) {
  return hn::IfThenElse(hn::IsNaN(x), x, y);
}

// Coefficients run from the highest power down. Ours are minimax fits of the relative error.
template <class... Rest>
HWY_INLINE Floats Polynomial(Floats x, float highest, Rest... rest) {
  Floats sum = Splat(highest);
  ((sum = hn::MulAdd(sum, x, Splat(rest))), ...);
  return sum;
}

#if HWY_TARGET <= HWY_AVX3
// One instruction applies the power of two, and overflows or underflows as it should.
HWY_INLINE Floats ExpOfBounded(Floats x) {
  constexpr float kRounder = 0x1.8p23F;
  const Floats twos = hn::MulAdd(x, Splat(1.442695041F), Splat(kRounder)) - Splat(kRounder);
  const Floats rest = hn::MulAdd(twos, Splat(2.12194440e-4F), hn::MulAdd(twos, Splat(-0.693359375F), x));
  const Floats power = Polynomial(rest, 1.381461321e-03F, 8.368710074e-03F, 4.166838738e-02F,
                                  1.666652069e-01F, 4.999999345e-01F, 1.0F, 1.0F);
  return {_mm512_maskz_scalef_ps(0xFFFF, power.raw, twos.raw)};
}

// For x <= 0. These extremes pass their second operand's NaN on.
HWY_INLINE Floats ExpOfNegative(Floats x) { return ExpOfBounded(hn::Max(Splat(-110), x)); }
HWY_INLINE Floats Exp(Floats x) { return ExpOfNegative(hn::Min(Splat(100), x)); }
#else
// For x <= 0.
HWY_INLINE Floats ExpOfNegative(Floats x) { return KeepNaN(x, hn::Exp(FloatTag(), x)); }
HWY_INLINE Floats Exp(Floats x) { return KeepNaN(x, hn::Exp(FloatTag(), hn::Min(x, Splat(100)))); }
#endif

// Highway's logarithms are right only strictly between their pole and infinity.
HWY_INLINE Floats FixLogarithm(Floats x, float pole, Floats y) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Floats outside = hn::IfThenElse(hn::Eq(x, Splat(pole)), Splat(-kInfinity), hn::NaN(FloatTag()));
  return hn::IfThenElse(hn::Gt(x, Splat(pole)), hn::IfThenElse(hn::IsInf(x), x, y), outside);
}
HWY_INLINE Floats Log(Floats x) { return FixLogarithm(x, 0, hn::Log(FloatTag(), x)); }
HWY_INLINE Floats Log1p(Floats x) { return FixLogarithm(x, -1, hn::Log1p(FloatTag(), x)); }

// Highway's range reduction loses accuracy for large angles, which go to the C library instead.
template <bool kCosine>
HWY_INLINE Floats SinOrCos(Floats x) {
  constexpr FloatTag d;
  if (hn::AllTrue(d, hn::Lt(hn::Abs(x), Splat(10'000)))) return kCosine ? hn::Cos(d, x) : hn::Sin(d, x);
  HWY_ALIGN float lanes[hn::MaxLanes(d)];
  hn::Store(x, d, lanes);
  for (float& lane : lanes) lane = kCosine ? std::cos(lane) : std::sin(lane);
  return hn::Load(d, lanes);
}

HWY_INLINE Floats Sigmoid(Floats x) { return Splat(1) / (Splat(1) + Exp(hn::Neg(x))); }

// This and Erf are ratios of polynomials, up to the size at which they round to 1.
HWY_INLINE Floats Tanh(Floats x) {
  const Floats size = hn::Min(hn::Abs(x), Splat(9));
  const Floats square = size * size;
  const Floats top = size * Polynomial(square, -1.230505281e-11F, 3.072921473e-08F, 2.806989323e-05F,
                                       3.871495603e-03F, 1.368246228e-01F, 1.0F);
  const Floats bottom =
      Polynomial(square, 1.291649482e-06F, 3.944163618e-04F, 2.725749649e-02F, 4.701579511e-01F, 1.0F);
  return KeepNaN(x, hn::CopySignToAbs(hn::Min(top / bottom, Splat(1)), x));
}

// erfc(|x|) = exp(-x^2) t P(t - 1/2), with t = 1 / (1 + |x| / 2).
HWY_INLINE Floats ErfcOfSize(Floats x) {
  const Floats size = hn::Min(hn::Abs(x), Splat(11));
  const Floats t = Splat(1) / hn::MulAdd(size, Splat(0.5F), Splat(1));
  const Floats scaled =
      t * Polynomial(t - Splat(0.5F), -5.909695962e-2F, 4.832463352e-2F, 9.532841132e-2F, -1.030005221e-1F,
                     -1.718680237e-1F, 1.457409007e-1F, 5.589392389e-1F, 6.871609718e-1F, 5.107913716e-1F);
  const Floats square = size * size;
  // The exponential would magnify the rounding error of the square.
  const Floats rounding = hn::MulSub(size, size, square);
  return ExpOfNegative(hn::Neg(square)) * hn::NegMulAdd(rounding, scaled, scaled);
}

HWY_INLINE Floats Erfc(Floats x) {
  const Floats tail = ErfcOfSize(x);
  return KeepNaN(x, hn::IfThenElse(hn::Lt(x, Splat(0)), Splat(2) - tail, tail));
}

HWY_INLINE Floats Erf(Floats x) {
  const Floats size = hn::Min(hn::Abs(x), Splat(3.92F));
  const Floats square = size * size;
  const Floats top = size * Polynomial(square, 2.053882099e-06F, 2.843392722e-04F, 3.742847592e-03F,
                                       5.267933756e-02F, 1.898797303e-01F, 1.128379226F);
  const Floats bottom = Polynomial(square, 3.810226190e-05F, 1.156933606e-03F, 1.492402330e-02F,
                                   1.138914675e-01F, 5.016095042e-01F, 1.0F);
  return KeepNaN(x, hn::CopySignToAbs(hn::Min(top / bottom, Splat(1)), x));
}

HWY_INLINE Floats Elu(Floats x) {
  return hn::IfThenElse(hn::Lt(x, Splat(0)), hn::Expm1(FloatTag(), hn::Max(x, Splat(-30))), x);
}

HWY_INLINE Floats Softplus(Floats x) {
  return MaxOrNaN(x, Splat(0)) + hn::Log1p(FloatTag(), ExpOfNegative(hn::Neg(hn::Abs(x))));
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
