#include "kernels/elementwise.h"
#include "kernels/plain_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vector_binary.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

BinaryLoop FindBinary(VectorBinary /*function*/, DType /*dtype*/) { return nullptr; }

#else

// The two kinds of operand.
template <class T>
struct Stream {
  hn::Vec<hn::ScalableTag<T> > Whole(int64_t at) const { return hn::LoadU(hn::ScalableTag<T>(), data + at); }
  hn::Vec<hn::ScalableTag<T> > Part(int64_t at, int64_t count) const {
    return LoadFirst(hn::ScalableTag<T>(), data + at, count);
  }
  const T* data;
};
template <class T>
struct Repeated {
  hn::Vec<hn::ScalableTag<T> > Whole(int64_t /*at*/) const { return hn::Set(hn::ScalableTag<T>(), value); }
  hn::Vec<hn::ScalableTag<T> > Part(int64_t at, int64_t /*count*/) const { return Whole(at); }
  T value;
};

template <class T, class Function, class Left, class Right>
void Combine(Left a, Right b, void* to, int64_t count) {
  using Stored = decltype(ToStored<T>(Function()(a.Whole(0), b.Whole(0))));
  constexpr hn::Rebind<hn::TFromV<Stored>, hn::ScalableTag<T> > d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  auto* out = static_cast<hn::TFromV<Stored>*>(to);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    hn::StoreU(ToStored<T>(Function()(a.Whole(i), b.Whole(i))), d, out + i);
  }
  if (const int64_t rest = count - i; rest > 0) {
    StoreFirst(ToStored<T>(Function()(a.Part(i, rest), b.Part(i, rest))), d, out + i, rest);
  }
}

template <class T, class Function>
HWY_FLATTEN void CombineVectors(const void* left, const void* right, void* out, int64_t count,
                                Repeat repeat) {
  const T* a = static_cast<const T*>(left);
  const T* b = static_cast<const T*>(right);
  if (repeat == Repeat::kNeither) return Combine<T, Function>(Stream<T>{a}, Stream<T>{b}, out, count);
  if (repeat == Repeat::kRight) return Combine<T, Function>(Stream<T>{a}, Repeated<T>{*b}, out, count);
  Combine<T, Function>(Repeated<T>{*a}, Stream<T>{b}, out, count);
}

template <class T, class Function>
BinaryLoop LoopOf(Function /*function*/) {
  return &CombineVectors<T, Function>;
}

template <class T>
BinaryLoop FindComparison(VectorBinary function) {
  using V = hn::Vec<hn::ScalableTag<T> >;
  switch (function) {
    case VectorBinary::kLess:
      return LoopOf<T>([](V a, V b) HWY_ATTR { return hn::Lt(a, b); });
    case VectorBinary::kLessEqual:
      return LoopOf<T>([](V a, V b) HWY_ATTR { return hn::Or(hn::Lt(a, b), hn::Eq(a, b)); });
    case VectorBinary::kGreater:
      return LoopOf<T>([](V a, V b) HWY_ATTR { return hn::Gt(a, b); });
    case VectorBinary::kGreaterEqual:
      return LoopOf<T>([](V a, V b) HWY_ATTR { return hn::Or(hn::Gt(a, b), hn::Eq(a, b)); });
    case VectorBinary::kEqual:
      return LoopOf<T>([](V a, V b) HWY_ATTR { return hn::Eq(a, b); });
    case VectorBinary::kNotEqual:
      return LoopOf<T>([](V a, V b) HWY_ATTR { return hn::Not(hn::Eq(a, b)); });
    default:
      return nullptr;
  }
}

template <class T>
BinaryLoop FindRing(VectorBinary function) {
  using V = hn::Vec<hn::ScalableTag<T> >;
  switch (function) {
    case VectorBinary::kAdd:
      return LoopOf<T>([](V a, V b) HWY_ATTR { return a + b; });
    case VectorBinary::kSub:
      return LoopOf<T>([](V a, V b) HWY_ATTR { return a - b; });
    case VectorBinary::kMul:
      return LoopOf<T>([](V a, V b) HWY_ATTR { return a * b; });
    default:
      return FindComparison<T>(function);
  }
}

template <class T>
BinaryLoop FindExtreme(VectorBinary function) {
  using V = hn::Vec<hn::ScalableTag<T> >;
  if (function == VectorBinary::kMaximum) return LoopOf<T>([](V a, V b) HWY_ATTR { return hn::Max(a, b); });
  if (function == VectorBinary::kMinimum) return LoopOf<T>([](V a, V b) HWY_ATTR { return hn::Min(a, b); });
  return nullptr;
}

template <class T>
BinaryLoop FindForInteger(VectorBinary function) {
  const BinaryLoop loop = FindExtreme<T>(function);
  return loop != nullptr ? loop : FindRing<T>(function);
}

template <class T>
BinaryLoop FindField(VectorBinary function) {
  using V = hn::Vec<hn::ScalableTag<T> >;
  switch (function) {
    case VectorBinary::kDiv:
      return LoopOf<T>([](V a, V b) HWY_ATTR { return a / b; });
    case VectorBinary::kMaximum:
      return LoopOf<T>([](V a, V b) HWY_ATTR { return MaxOrNaN(a, b); });
    case VectorBinary::kMinimum:
      return LoopOf<T>([](V a, V b) HWY_ATTR { return MinOrNaN(a, b); });
    case VectorBinary::kSquaredDifference:
      return LoopOf<T>([](V a, V b) HWY_ATTR { return (a - b) * (a - b); });
    default:
      return FindRing<T>(function);
  }
}

// Squares and cubes are what models ask for.
void Power(const void* base, const void* exponent, void* out, int64_t count, Repeat repeat) {
  const float power = repeat == Repeat::kRight ? *static_cast<const float*>(exponent) : 0;
  if (power == 2 || power == 3) {
    const BinaryLoop loop = LoopOf<float>(
        [](Floats x, Floats y) HWY_ATTR { return x * x * hn::IfThenElse(y == Splat(3), x, Splat(1)); });
    return loop(base, exponent, out, count, repeat);
  }
  const auto general = [](float x, float y) { return std::pow(x, y); };
  PlainBinaryLoop<float, decltype(general)>(base, exponent, out, count, repeat);
}

BinaryLoop FindForFloat(VectorBinary function) {
  using V = Floats;
  switch (function) {
    case VectorBinary::kPow:
      return &Power;
    case VectorBinary::kLeakyRelu:
      return LoopOf<float>([](V x, V alpha) HWY_ATTR { return hn::IfThenElse(x > Splat(0), x, x * alpha); });
    case VectorBinary::kReluGrad:
      return LoopOf<float>([](V dy, V x)
                               HWY_ATTR { return dy * hn::IfThenElseZero(x > Splat(0), Splat(1)); });
    case VectorBinary::kRelu6Grad:
      return LoopOf<float>([](V dy, V x) HWY_ATTR {
        return dy * hn::IfThenElseZero(hn::And(x > Splat(0), x < Splat(6)), Splat(1));
      });
    case VectorBinary::kTanhGrad:
      return LoopOf<float>([](V y, V dy) HWY_ATTR { return dy * (Splat(1) - y * y); });
    case VectorBinary::kSigmoidGrad:
      return LoopOf<float>([](V y, V dy) HWY_ATTR { return dy * y * (Splat(1) - y); });
    case VectorBinary::kEluGrad:
      return LoopOf<float>([](V dy, V y)
                               HWY_ATTR { return hn::IfThenElse(y < Splat(0), dy * (y + Splat(1)), dy); });
    case VectorBinary::kSqrtGrad:
      return LoopOf<float>([](V y, V dy)
                               HWY_ATTR { return hn::IfThenZeroElse(dy == Splat(0), Splat(0.5F) * dy / y); });
    case VectorBinary::kRsqrtGrad:
      return LoopOf<float>([](V y, V dy) HWY_ATTR {
        return hn::IfThenZeroElse(dy == Splat(0), Splat(-0.5F) * (dy * y) * (y * y));
      });
    case VectorBinary::kFloorDiv:
      return LoopOf<float>([](V a, V b) HWY_ATTR { return hn::Floor(a / b); });
    case VectorBinary::kDivNoNan:
      return LoopOf<float>([](V a, V b) HWY_ATTR { return hn::IfThenZeroElse(b == Splat(0), a / b); });
    case VectorBinary::kMulNoNan:
      return LoopOf<float>([](V a, V b) HWY_ATTR { return hn::IfThenZeroElse(b == Splat(0), a * b); });
    default:
      return FindField<float>(function);
  }
}

BinaryLoop FindBinary(VectorBinary function, DType dtype) {
  if (dtype == DType::kFloat) return FindForFloat(function);
  if (dtype == DType::kDouble) return FindField<double>(function);
  if (dtype == DType::kInt32) return FindForInteger<int32_t>(function);
  if (dtype == DType::kInt64) return FindForInteger<int64_t>(function);
  if (dtype == DType::kBool) return FindExtreme<uint8_t>(function);
  return nullptr;
}

#endif

}  // namespace
}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(FindBinary);

BinaryLoop FindVectorLoop(VectorBinary function, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(FindBinary)(function, dtype);
}

}  // namespace runnel
#endif
