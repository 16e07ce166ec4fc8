// Each step of a long function waits for the one before. This has GCC interleave those of several vectors.
#ifndef __clang__
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "kernels/elementwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vector_unary.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

// One lane at a time, plain loops and the C library do better.
UnaryLoop FindUnary(VectorUnary /*function*/, DType /*dtype*/) { return nullptr; }

#else

template <class T, class Function>
HWY_FLATTEN void MapVectors(const void* from, void* to, int64_t count) {
  constexpr hn::ScalableTag<T> d;
  using Stored = hn::TFromV<decltype(ToStored<T>(Function()(hn::Zero(d))))>;
  constexpr hn::Rebind<Stored, hn::ScalableTag<T> > stored;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const T* x = static_cast<const T*>(from);
  auto* y = static_cast<Stored*>(to);
  int64_t i = 0;
  constexpr int kAtOnce = 4;
  for (; i + kAtOnce * kLanes <= count; i += kAtOnce * kLanes) {
    hn::Vec<decltype(stored)> results[kAtOnce];
#pragma GCC unroll 4
    for (int v = 0; v < kAtOnce; ++v) results[v] = ToStored<T>(Function()(hn::LoadU(d, x + i + v * kLanes)));
#pragma GCC unroll 4
    for (int v = 0; v < kAtOnce; ++v) hn::StoreU(results[v], stored, y + i + v * kLanes);
  }
  for (; i < count; i += kLanes) {
    const bool is_whole = count - i >= kLanes;
    const auto result =
        ToStored<T>(Function()(is_whole ? hn::LoadU(d, x + i) : LoadFirst(d, x + i, count - i)));
    is_whole ? hn::StoreU(result, stored, y + i) : StoreFirst(result, stored, y + i, count - i);
  }
}

template <class T, class Function>
UnaryLoop LoopOf(Function /*function*/) {
  return &MapVectors<T, Function>;
}

template <class T>
UnaryLoop FindAlgebraic(VectorUnary function) {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  switch (function) {
    case VectorUnary::kAbs:
      return LoopOf<T>([](V x) HWY_ATTR { return hn::Abs(x); });
    case VectorUnary::kNeg:
      return LoopOf<T>([](V x) HWY_ATTR { return hn::Neg(x); });
    case VectorUnary::kSquare:
      return LoopOf<T>([](V x) HWY_ATTR { return x * x; });
    case VectorUnary::kSqrt:
      return LoopOf<T>([](V x) HWY_ATTR { return hn::Sqrt(x); });
    case VectorUnary::kRsqrt:
      return LoopOf<T>([](V x) HWY_ATTR { return hn::Set(D(), 1) / hn::Sqrt(x); });
    case VectorUnary::kReciprocal:
      return LoopOf<T>([](V x) HWY_ATTR { return hn::Set(D(), 1) / x; });
    case VectorUnary::kRelu:
      return LoopOf<T>([](V x) HWY_ATTR { return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(D())), x); });
    case VectorUnary::kRelu6:
      return LoopOf<T>([](V x) HWY_ATTR {
        const V six = hn::Set(D(), 6);
        return hn::IfThenElse(hn::Gt(x, six), six, hn::IfThenZeroElse(hn::Lt(x, hn::Zero(D())), x));
      });
    case VectorUnary::kSoftsign:
      return LoopOf<T>([](V x) HWY_ATTR { return x / (hn::Set(D(), 1) + hn::Abs(x)); });
    case VectorUnary::kSign:
      return LoopOf<T>([](V x) HWY_ATTR {
        return hn::IfThenZeroElse(hn::Eq(x, hn::Zero(D())),
                                  KeepNaN(x, hn::CopySignToAbs(hn::Set(D(), 1), x)));
      });
    case VectorUnary::kIsNan:
      return LoopOf<T>([](V x) HWY_ATTR { return hn::IsNaN(x); });
    case VectorUnary::kIsFinite:
      return LoopOf<T>([](V x) HWY_ATTR { return hn::IsFinite(x); });
    case VectorUnary::kFloor:
      return LoopOf<T>([](V x) HWY_ATTR { return hn::Floor(x); });
    case VectorUnary::kCeil:
      return LoopOf<T>([](V x) HWY_ATTR { return hn::Ceil(x); });
    case VectorUnary::kRound:
      return LoopOf<T>([](V x) HWY_ATTR { return hn::Round(x); });
    default:
      return nullptr;
  }
}

template <Floats (*kFunction)(Floats)>
struct Call {
  Floats operator()(Floats x) const { return kFunction(x); }
};

template <Floats (*kFunction)(Floats)>
constexpr UnaryLoop kFloatLoop = &MapVectors<float, Call<kFunction> >;

// Highway's own is right only while the result is far from overflowing.
HWY_INLINE Floats Expm1(Floats x) {
  const auto is_large = hn::Gt(x, Splat(20));
  const Floats small = KeepNaN(x, hn::Expm1(FloatTag(), hn::Max(x, Splat(-30))));
  return hn::AllFalse(FloatTag(), is_large) ? small : hn::IfThenElse(is_large, Exp(x), small);
}

HWY_INLINE Floats Atan(Floats x) { return KeepNaN(x, hn::Atan(FloatTag(), x)); }

HWY_INLINE Floats Swish(Floats x) { return x * Sigmoid(x); }
HWY_INLINE Floats HardSwish(Floats x) {
  return x * (hn::Min(Splat(6), hn::Max(Splat(0), x + Splat(3))) * Splat(1.0F / 6));
}

UnaryLoop FindForDouble(VectorUnary function) {
  using D = hn::ScalableTag<double>;
  using V = hn::Vec<D>;
  switch (function) {
    case VectorUnary::kExp:
      return LoopOf<double>([](V x)
                                HWY_ATTR { return KeepNaN(x, hn::Exp(D(), hn::Min(x, hn::Set(D(), 720)))); });
    case VectorUnary::kSigmoid:
      return LoopOf<double>([](V x) HWY_ATTR {
        const V one = hn::Set(D(), 1);
        const V small = hn::Exp(D(), hn::Neg(hn::Abs(x)));
        return KeepNaN(x, hn::IfThenElse(hn::Lt(x, hn::Zero(D())), small, one) / (one + small));
      });
    case VectorUnary::kTanh:
      return LoopOf<double>([](V x) HWY_ATTR { return KeepNaN(x, hn::Tanh(D(), x)); });
    default:
      return FindAlgebraic<double>(function);
  }
}

UnaryLoop FindUnary(VectorUnary function, DType dtype) {
  if (dtype == DType::kDouble) return FindForDouble(function);
  if (dtype == DType::kBool && function == VectorUnary::kLogicalNot) {
    using Bytes = hn::ScalableTag<uint8_t>;
    return LoopOf<uint8_t>([](hn::Vec<Bytes> x) HWY_ATTR { return hn::Xor(x, hn::Set(Bytes(), 1)); });
  }
  if (dtype != DType::kFloat) return nullptr;
  switch (function) {
    case VectorUnary::kExp:
      return kFloatLoop<Exp>;
    case VectorUnary::kExpm1:
      return kFloatLoop<Expm1>;
    case VectorUnary::kAtan:
      return kFloatLoop<Atan>;
    case VectorUnary::kLog:
      return kFloatLoop<Log>;
    case VectorUnary::kLog1p:
      return kFloatLoop<Log1p>;
    case VectorUnary::kSin:
      return kFloatLoop<SinOrCos<false> >;
    case VectorUnary::kCos:
      return kFloatLoop<SinOrCos<true> >;
    case VectorUnary::kTanh:
      return kFloatLoop<Tanh>;
    case VectorUnary::kSigmoid:
      return kFloatLoop<Sigmoid>;
    case VectorUnary::kErf:
      return kFloatLoop<Erf>;
    case VectorUnary::kErfc:
      return kFloatLoop<Erfc>;
    case VectorUnary::kElu:
      return kFloatLoop<Elu>;
    case VectorUnary::kSwish:
      return kFloatLoop<Swish>;
    case VectorUnary::kHardSwish:
      return kFloatLoop<HardSwish>;
    case VectorUnary::kSoftplus:
      return kFloatLoop<Softplus>;
    default:
      return FindAlgebraic<float>(function);
  }
}

#endif

}  // namespace
}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(FindUnary);

UnaryLoop FindVectorLoop(VectorUnary function, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(FindUnary)(function, dtype);
}

}  // namespace runnel
#endif
