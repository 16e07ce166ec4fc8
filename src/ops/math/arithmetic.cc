#include <algorithm>
#include <cmath>

#include "ops/math/elementwise_op.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

using enum VectorBinary;

template <class T>
bool IsNegative(T x) {
  if constexpr (std::is_unsigned_v<T>) {
    return false;
  } else {
    return x < 0;
  }
}

constexpr auto kRemainder = []<class T>(T a, T b) -> T {
  if constexpr (std::is_integral_v<T>) {
    return CheckIsMinusOne(b) ? 0 : a % b;
  } else {
    return std::fmod(a, b);
  }
};

constexpr auto kTruncatedQuotient = []<class T>(T a, T b) -> T {
  if constexpr (std::is_integral_v<T>) {
    return kQuotient(a, b);
  } else {
    return std::trunc(a / b);
  }
};

constexpr auto kFlooredQuotient = []<class T>(T a, T b) -> T {
  if constexpr (std::is_integral_v<T>) {
    return kQuotient(a, b) - (kRemainder(a, b) != 0 && IsNegative(a) != IsNegative(b) ? 1 : 0);
  } else {
    return std::floor(a / b);
  }
};

constexpr auto kFlooredRemainder = []<class T>(T a, T b) -> T {
  const T rest = kRemainder(a, b);
  return rest != 0 && IsNegative(rest) != IsNegative(b) ? rest + b : rest;
};

constexpr auto kPower = []<class T>(T base, T exponent) -> T {
  if constexpr (std::is_integral_v<T>) {
    Require(!IsNegative(exponent), "Integers to negative integer powers are not allowed; cast to a float");
    T result = 1;
    for (; exponent != 0; exponent /= 2, base *= base) {
      if (exponent % 2 != 0) result *= base;
    }
    return result;
  } else {
    return exponent == T(0) ? T(1) : std::pow(base, exponent);
  }
};

// A 16-bit quotient is rounded to 16 bits before it is rounded to a whole number, as in TensorFlow.
template <class T, class Function>
void WholeQuotientLoop(const void* a, const void* b, void* out, int64_t count, Repeat repeat) {
  if constexpr (kIsFloat16<T>) {
    PlainBinaryLoop<T, decltype(kQuotient)>(a, b, out, count, repeat);
    const T one(1);
    PlainBinaryLoop<T, Function>(out, &one, out, count, Repeat::kRight);
  } else {
    PlainBinaryLoop<T, Function>(a, b, out, count, repeat);
  }
}

template <class Function, VectorBinary kVector>
std::unique_ptr<Kernel> MakeWholeQuotient(const KernelSetup& setup) {
  const DType dtype = setup.input_types[0].dtype;
  const BinaryLoop loop =
      Dispatch<RealTypes>(dtype, []<class T>() -> BinaryLoop { return &WholeQuotientLoop<T, Function>; });
  return MakeBinaryKernel(setup, {loop, dtype, dtype}, kVector, Broadcasting::kBroadcast);
}

template <class T>
T ShiftCount(T count) {
  return std::clamp<T>(count, 0, sizeof(T) * 8 - 1);
}

void AddDivisions(OpRegistry& ops) {
  AddBinary<NumericTypes, kDiv>(ops, "partial Div", kQuotient);
  AddBinary<NumericTypes, kDiv>(ops, "partial RealDiv", kQuotient);
  ops.Add("broadcasts partial TruncateDiv(x: T, y: T) -> (z: T) where T: type",
          MakeWholeQuotient<decltype(kTruncatedQuotient), kNone>);
  ops.Add("broadcasts partial FloorDiv(x: T, y: T) -> (z: T) where T: type",
          MakeWholeQuotient<decltype(kFlooredQuotient), kFloorDiv>);
  AddBinary<RealTypes>(ops, "partial Mod", kRemainder);
  AddBinary<RealTypes>(ops, "partial TruncateMod", kRemainder);
  AddBinary<RealTypes>(ops, "partial FloorMod", kFlooredRemainder);
}

// A zero in one operand wins over whatever the other holds.
void AddZeroGuarded(OpRegistry& ops) {
  using List = FloatAndComplexTypes;
  AddBinary<List, kDivNoNan>(ops, "DivNoNan", []<class T>(T x, T y) { return y == T(0) ? T(0) : x / y; });
  AddBinary<List, kMulNoNan>(ops, "MulNoNan", []<class T>(T x, T y) { return y == T(0) ? T(0) : x * y; });
  AddBinary<List>(ops, "Xdivy", []<class T>(T x, T y) { return x == T(0) ? T(0) : x / y; });
  AddBinary<List>(ops, "Xlogy", []<class T>(T x, T y) { return x == T(0) ? T(0) : x * std::log(y); });
  AddBinary<List>(ops, "Xlog1py", []<class T>(T x, T y) { return x == T(0) ? T(0) : x * kLogOfOnePlus(y); });
}

void AddBitwise(OpRegistry& ops) {
  using List = IntegerTypes;
  AddBinary<List>(ops, "commutative BitwiseAnd", [](auto x, auto y) { return x & y; });
  AddBinary<List>(ops, "commutative BitwiseOr", [](auto x, auto y) { return x | y; });
  AddBinary<List>(ops, "commutative BitwiseXor", [](auto x, auto y) { return x ^ y; });
  AddBinary<List>(ops, "LeftShift", [](auto x, auto y) { return x << ShiftCount(y); });
  AddBinary<List>(ops, "RightShift", [](auto x, auto y) { return x >> ShiftCount(y); });
}

}  // namespace

void AddArithmeticOps(OpRegistry& ops) {
  using AddableTypes = Join<NumericTypes, Types<std::string>>;
  AddBinary<AddableTypes, kAdd>(ops, "commutative Add", kPlus);
  AddBinary<NumericTypes, kAdd>(ops, "commutative AddV2", kPlus);
  AddBinary<NumericTypes, kSub>(ops, "Sub", kMinus);
  AddBinary<NumericTypes, kMul>(ops, "commutative Mul", kTimes);
  AddBinary<RealTypes, kMaximum>(ops, "Maximum", kLarger);
  AddBinary<RealTypes, kMinimum>(ops, "Minimum", kSmaller);
  AddBinary<NumericTypes, kPow>(ops, "partial Pow", kPower);
  AddBinary<Join<FloatAndComplexTypes, IndexTypes>, kSquaredDifference>(
      ops, "SquaredDifference", [](auto x, auto y) { return Conjugate(x - y) * (x - y); });
  AddBinary<FloatTypes>(ops, "Atan2(y: T, x: T) -> (z: T) where T: type",
                        [](auto y, auto x) { return std::atan2(y, x); });
  AddBinary<NativeFloatTypes>(ops, "NextAfter(x1: T, x2: T) -> (output: T) where T: type = float",
                              [](auto from, auto towards) { return std::nextafter(from, towards); });
  AddDivisions(ops);
  AddZeroGuarded(ops);
  AddBitwise(ops);
}

}  // namespace runnel
