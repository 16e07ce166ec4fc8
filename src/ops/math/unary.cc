#include <bit>
#include <cmath>

#include "ops/math/elementwise_op.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

using SignedRealTypes = Join<FloatTypes, Types<int32_t, int64_t, int8_t, int16_t>>;
using SignedTypes = Join<SignedRealTypes, ComplexTypes>;

constexpr auto kSignum = []<class T>(T x) -> T {
  if constexpr (kIsComplex<T>) {
    return x == T(0) ? T(0) : x / std::abs(x);
  } else {
    return x > 0 ? T(1) : x < 0 ? T(-1) : x == 0 ? T(0) : x;
  }
};

constexpr auto kRoundHalfToEven = []<class T>(T x) -> T {
  if constexpr (std::is_integral_v<T>) {
    return x;
  } else {
    return std::nearbyint(x);
  }
};

constexpr auto kOneOver = []<class T>(T x) { return T(1) / x; };

// The C library has this for real numbers only. The complex form also avoids cancellation near 0.
constexpr auto kExpMinusOne = []<class T>(T x) -> T {
  if constexpr (kIsComplex<T>) {
    const auto half_sine = std::sin(x.imag() / 2);
    return {std::expm1(x.real()) * std::cos(x.imag()) - 2 * half_sine * half_sine,
            std::exp(x.real()) * std::sin(x.imag())};
  } else {
    return std::expm1(x);
  }
};

void AddAlgebraic(OpRegistry& ops) {
  using enum VectorUnary;
  AddUnary<SignedRealTypes, kAbs>(ops, "idempotent Abs",
                                  []<class T>(T x) -> T { return x <= 0 ? T(0) - x : x; });
  AddUnary<SignedTypes, kNeg>(ops, "involution Neg", [](auto x) { return -x; });
  AddUnary<SignedTypes, kSign>(ops, "idempotent Sign", kSignum);
  AddUnary<NumericTypes, kSquare>(ops, "Square", [](auto x) { return x * x; });
  AddUnary<FloatAndComplexTypes, kSqrt>(ops, "Sqrt", [](auto x) { return std::sqrt(x); });
  AddUnary<FloatAndComplexTypes, kRsqrt>(ops, "Rsqrt", [](auto x) { return kOneOver(std::sqrt(x)); });
  AddUnary<FloatAndComplexTypes, kReciprocal>(ops, "involution Reciprocal", kOneOver);
  AddUnary<FloatAndComplexTypes, kReciprocal>(ops, "Inv", kOneOver);
  AddUnary<FloatTypes, kFloor>(ops, "idempotent Floor", [](auto x) { return std::floor(x); });
  AddUnary<FloatTypes, kCeil>(ops, "idempotent Ceil", [](auto x) { return std::ceil(x); });
  AddUnary<SignedRealTypes, kRound>(ops, "idempotent Round", kRoundHalfToEven);
  AddUnary<FloatTypes, kRound>(ops, "idempotent Rint", kRoundHalfToEven);
}

void AddTranscendental(OpRegistry& ops) {
  using enum VectorUnary;
  using List = FloatAndComplexTypes;
  AddUnary<List, kExp>(ops, "Exp", [](auto x) { return std::exp(x); });
  AddUnary<List, kExpm1>(ops, "Expm1", kExpMinusOne);
  AddUnary<List, kLog>(ops, "Log", [](auto x) { return std::log(x); });
  AddUnary<List, kLog1p>(ops, "Log1p", kLogOfOnePlus);
  AddUnary<List, kSin>(ops, "Sin", [](auto x) { return std::sin(x); });
  AddUnary<List, kCos>(ops, "Cos", [](auto x) { return std::cos(x); });
  AddUnary<List>(ops, "Tan", [](auto x) { return std::tan(x); });
  AddUnary<List>(ops, "Asin", [](auto x) { return std::asin(x); });
  AddUnary<List>(ops, "Acos", [](auto x) { return std::acos(x); });
  AddUnary<List, kAtan>(ops, "Atan", [](auto x) { return std::atan(x); });
  AddUnary<List>(ops, "Sinh", [](auto x) { return std::sinh(x); });
  AddUnary<List>(ops, "Cosh", [](auto x) { return std::cosh(x); });
  AddUnary<List>(ops, "Asinh", [](auto x) { return std::asinh(x); });
  AddUnary<List>(ops, "Acosh", [](auto x) { return std::acosh(x); });
  AddUnary<List>(ops, "Atanh", [](auto x) { return std::atanh(x); });
  AddUnary<FloatTypes, kErf>(ops, "Erf", [](auto x) { return std::erf(x); });
  AddUnary<FloatTypes, kErfc>(ops, "Erfc", [](auto x) { return std::erfc(x); });
}

void AddTestsAndBits(OpRegistry& ops) {
  using enum VectorUnary;
  AddUnary<FloatTypes, kIsNan>(ops, "IsNan(x: T) -> (y: bool) where T: type",
                               [](auto x) { return std::isnan(x); });
  AddUnary<FloatTypes>(ops, "IsInf(x: T) -> (y: bool) where T: type", [](auto x) { return std::isinf(x); });
  AddUnary<FloatTypes, kIsFinite>(ops, "IsFinite(x: T) -> (y: bool) where T: type",
                                  [](auto x) { return std::isfinite(x); });
  AddUnary<Types<bool>, kLogicalNot>(ops, "involution LogicalNot(x: bool) -> (y: bool)",
                                     [](bool x) { return !x; });
  AddUnary<IntegerTypes>(ops, "involution Invert", [](auto x) { return ~x; });
  AddUnary<IntegerTypes>(ops, "PopulationCount(x: T) -> (y: uint8) where T: type", []<class T>(T x) {
    return static_cast<uint8_t>(std::popcount(static_cast<std::make_unsigned_t<T>>(x)));
  });
}

void AddComplexParts(OpRegistry& ops) {
  AddUnary<ComplexTypes>(ops,
                         "Real(input: T) -> (output: Tout) where T: type = complex64, Tout: type = float",
                         [](auto z) { return z.real(); });
  AddUnary<ComplexTypes>(ops,
                         "Imag(input: T) -> (output: Tout) where T: type = complex64, Tout: type = float",
                         [](auto z) { return z.imag(); });
  AddUnary<ComplexTypes>(ops,
                         "Angle(input: T) -> (output: Tout) where T: type = complex64, Tout: type = float",
                         [](auto z) { return std::arg(z); });
  AddUnary<ComplexTypes>(ops, "ComplexAbs(x: T) -> (y: Tout) where T: type = complex64, Tout: type = float",
                         [](auto z) { return std::abs(z); });
  AddUnary<ComplexTypes>(ops, "involution Conj(input: T) -> (output: T) where T: type = complex64",
                         [](auto z) { return std::conj(z); });
  AddBinary<NativeFloatTypes>(
      ops, "Complex(real: T, imag: T) -> (out: Tout) where T: type = float, Tout: type = complex64",
      [](auto real, auto imag) { return std::complex(real, imag); });
}

}  // namespace

void AddUnaryOps(OpRegistry& ops) {
  AddAlgebraic(ops);
  AddTranscendental(ops);
  AddTestsAndBits(ops);
  AddComplexParts(ops);
}

}  // namespace runnel
