// Elementwise ops. Where StableHLO defines a case that TensorFlow's op refuses or answers otherwise, such as
// an integer's division by zero, a few more ops make up the difference.

#include <algorithm>
#include <cmath>

#include "compiler/passes/values.h"
#include "compiler/stablehlo/idioms.h"
#include "compiler/stablehlo/importer.h"
#include "kernels/cast.h"

namespace runnel::stablehlo {
namespace {

using enum DType;

// An op's operands as they are stored, with their broadcasts still to come.
struct Operands {
  Endpoint operator[](size_t index) const { return site.operand(index).data; }
  DType dtype() const { return site.operands.back().dtype; }
  Endpoint Op(const std::string& op, const Endpoints& inputs) const {
    return EmitElementwise(emit, op, inputs, rank);
  }
  Endpoint Number(double value) const { return emit.Number(value, dtype()); }

  Site& site;
  Emitter& emit;
  int64_t rank;
};

using Formula = std::function<Endpoint(const Operands& x)>;

Rule ElementwiseRule(size_t operands, Formula formula) {
  return {[operands, formula = std::move(formula)](Site& site) -> Values {
    Require(site.operands.size() == operands, "it takes ", operands, " operands");
    // A clamp's bounds and a select's condition may be scalars, so the result is like the largest operand.
    Value result = *std::ranges::max_element(site.operands, {}, [](const Value& x) {
      return std::tuple(x.rank(), !x.deferred_rank, x.stored_rank());
    });
    result.data = formula({site, site.emit, result.stored_rank()});
    result.dtype = DTypeOf(result.data);
    return {result};
  }};
}

bool IsUnsigned(DType dtype) {
  return dtype == kUInt8 || dtype == kUInt16 || dtype == kUInt32 || dtype == kUInt64;
}
int BitsIn(DType dtype) { return 8 * static_cast<int>(PlainSize(dtype)); }

DType IntegerOfSize(DType dtype, bool is_signed) {
  constexpr DType kIntegers[2][4] = {{kUInt8, kUInt16, kUInt32, kUInt64}, {kInt8, kInt16, kInt32, kInt64}};
  Require(IsInteger(dtype) || IsRealFloat(dtype), "it does not apply to ", dtype);
  return kIntegers[is_signed ? 1 : 0][std::countr_zero(PlainSize(dtype))];
}

Endpoint Integer(Emitter& emit, uint64_t bits, DType dtype) {
  return emit.Constant(CastTo(dtype, Tensor::Scalar(bits)));
}
Endpoint Part(Emitter& emit, const char* op, Endpoint z) {
  return emit.Op(op, {z}, {{"Tout", PartType(DTypeOf(z))}});
}

// Complex numbers are ordered by their real parts, and then by their imaginary ones.
Endpoint Compared(Emitter& emit, const std::string& op, Endpoint a, Endpoint b) {
  if (op.ends_with("Equal") && !op.starts_with("Less") && !op.starts_with("Greater"))
    return emit.Op(op, {a, b});
  if (DTypeOf(a) == kBool) return emit.Op(op, {emit.Cast(a, kUInt8), emit.Cast(b, kUInt8)});
  if (!IsComplex(DTypeOf(a))) return emit.Op(op, {a, b});
  const Endpoints real = {Part(emit, "Real", a), Part(emit, "Real", b)};
  return emit.Select(emit.Op("Equal", real), emit.Op(op, {Part(emit, "Imag", a), Part(emit, "Imag", b)}),
                     emit.Op(op, real));
}

Endpoint Compare(const Operands& x) {
  constexpr std::array kDirections = {"Equal", "NotEqual", "GreaterEqual", "Greater", "LessEqual", "Less"};
  constexpr int64_t kTotalOrder = 2;
  const char* op = kDirections.at(x.site.Int("comparison_direction"));
  if (x.site.Int("compare_type") != kTotalOrder || !IsRealFloat(x.dtype()))
    return Compared(x.emit, op, x[0], x[1]);
  return x.emit.Op(op, {TotalOrderKey(x.emit, x[0]), TotalOrderKey(x.emit, x[1])});
}

Endpoint Extreme(const Operands& x, bool is_largest, Endpoint a, Endpoint b) {
  if (x.dtype() == kBool) return x.Op(is_largest ? "LogicalOr" : "LogicalAnd", {a, b});
  if (IsComplex(x.dtype()))
    return x.emit.Select(Compared(x.emit, is_largest ? "Greater" : "Less", a, b), a, b);
  return x.Op(is_largest ? "Maximum" : "Minimum", {a, b});
}

// Over zero, an integer's quotient has all bits set, and its remainder is the integer itself.
Endpoint Divide(const Operands& x, bool gives_remainder) {
  const char* op = gives_remainder ? "Mod" : IsInteger(x.dtype()) ? "Div" : "RealDiv";
  if (!IsInteger(x.dtype()) || ScalarOf(x[1]).value_or(0) != 0) return x.Op(op, {x[0], x[1]});
  const Endpoint is_zero = x.emit.With("Equal", x[1], 0);
  return x.emit.Select(is_zero, gives_remainder ? x[0] : Integer(x.emit, UINT64_MAX, x.dtype()),
                       x.Op(op, {x[0], x.emit.Select(is_zero, x.Number(1), x[1])}));
}

// An integer's negative power is zero, unless the integer is 1 or -1.
Endpoint Power(const Operands& x) {
  if (!IsInteger(x.dtype()) || IsUnsigned(x.dtype())) return x.Op("Pow", {x[0], x[1]});
  const Endpoint is_negative = x.emit.With("Less", x[1], 0);
  const Endpoint power =
      x.Op("Pow", {x[0], x.emit.Select(is_negative, x.emit.With("BitwiseAnd", x[1], 1), x[1])});
  const Endpoint vanishes =
      x.Op("LogicalAnd", {is_negative, x.emit.With("NotEqual", x.Op("Abs", {x[0]}), 1)});
  return x.emit.Select(vanishes, x.Number(0), power);
}

// A count that is negative or too large shifts every bit out.
Endpoint Shift(const Operands& x, const char* op, bool is_signed) {
  const DType plain = IntegerOfSize(x.dtype(), false);
  const DType dtype = IntegerOfSize(x.dtype(), is_signed);
  const Endpoint count = x.emit.Cast(x[1], plain);
  const Endpoint limited = x.emit.Cast(x.emit.With("Minimum", count, BitsIn(dtype) - 1), dtype);
  const Endpoint shifted = x.emit.Cast(x.Op(op, {x.emit.Cast(x[0], dtype), limited}), x.dtype());
  const Endpoint fits = x.emit.With("Less", count, BitsIn(dtype));
  return is_signed || ScalarOf(fits) == 1 ? shifted : x.emit.Select(fits, shifted, x.Number(0));
}

Endpoint CountOnes(Emitter& emit, Endpoint x) {
  return emit.Cast(emit.Op("PopulationCount", {x}), DTypeOf(x));
}

Endpoint LeadingZeros(const Operands& x) {
  Endpoint smeared = x[0];
  for (int shift = 1; shift < BitsIn(x.dtype()); shift *= 2)
    smeared = x.Op("BitwiseOr", {smeared, x.emit.With("RightShift", smeared, shift)});
  return CountOnes(x.emit, x.Op("Invert", {smeared}));
}

// A zero keeps its sign.
Endpoint Sign(Emitter& emit, Endpoint x) {
  if (IsUnsigned(DTypeOf(x))) return emit.With("Minimum", x, 1);
  return emit.Select(emit.With("Equal", x, 0), x, emit.Op("Sign", {x}));
}

Endpoint RoundAwayFromZero(const Operands& x) {
  const Endpoint size = x.Op("Abs", {x[0]});
  const Endpoint whole = x.Op("Floor", {size});
  const Endpoint goes_up = x.emit.With("GreaterEqual", x.Op("Sub", {size, whole}), 0.5);
  return x.Op("Mul", {Sign(x.emit, x[0]), x.Op("AddV2", {whole, x.emit.Cast(goes_up, x.dtype())})});
}

Endpoint CubeRoot(const Operands& x) {
  if (IsComplex(x.dtype())) return x.emit.With("Pow", x[0], 1.0 / 3);
  const Endpoint root = x.emit.With("Pow", x.Op("Abs", {x.emit.Cast(x[0], kDouble)}), 1.0 / 3);
  return x.Op("Mul", {Sign(x.emit, x[0]), x.emit.Cast(root, x.dtype())});
}

// For complex numbers it is -i log((x + iy) / sqrt(x^2 + y^2)).
Endpoint Atan2(const Operands& x) {
  if (!IsComplex(x.dtype())) return x.Op("Atan2", {x[0], x[1]});
  const Endpoint i =
      x.emit.Cast(x.emit.Constant(Tensor::Vector<double>({0, 1}).Bitcast(kComplex128, {})), x.dtype());
  const Endpoint length = x.Op("Sqrt", {x.Op("AddV2", {x.Op("Square", {x[0]}), x.Op("Square", {x[1]})})});
  const Endpoint turn = x.Op("RealDiv", {x.Op("AddV2", {x[1], x.Op("Mul", {i, x[0]})}), length});
  return x.Op("Mul", {x.Op("Neg", {i}), x.Op("Log", {turn})});
}

// A float saturates as an integer, and NaN becomes 0.
Endpoint Convert(const Operands& x) {
  Emitter& emit = x.emit;
  const DType to = x.site.type().dtype;
  if (!IsInteger(to) || !IsRealFloat(PartType(x.dtype()))) return emit.Cast(x[0], to);
  const Endpoint real = emit.Cast(x[0], WidenedDType(PartType(x.dtype())));
  const int bits = BitsIn(to) - (IsUnsigned(to) ? 0 : 1);
  const double limit = std::ldexp(1.0, bits);
  const Endpoint raised = emit.With("Maximum", real, IsUnsigned(to) ? 0 : -limit);
  const Endpoint inside =
      emit.Select(emit.With("Less", raised, limit), raised, emit.Number(0, DTypeOf(real)));
  return emit.Select(emit.With("GreaterEqual", raised, limit), Integer(emit, UINT64_MAX >> (64 - bits), to),
                     emit.Cast(inside, to));
}

// Four-bit integers take a byte each here, and half of one in StableHLO.
Values Bitcast(Site& site) {
  const auto bits = [](DType dtype) {
    return dtype == kBool ? 1 : dtype == kInt4 || dtype == kUInt4 ? 4 : BitsIn(dtype);
  };
  const int from = bits(site.operand(0).dtype);
  const int to = bits(site.type().dtype);
  if (from != to && std::min(from, to) < 8)
    throw Unimplemented("bytes cannot be cut into narrower elements, or made of them");
  return site.Results({site.emit.Op("Bitcast", {site.Whole(0)}, {{"type", site.type().dtype}})});
}

Values Map(Site& site) {
  const FunctionAttr function = site.importer.ElementFunction(site.frame, site.op.regions.at(0));
  return site.Results(site.emit.Ops("_RunnelMap", Wholes(site.emit, site.operands),
                                    {{"computation", function}, {"dtype", site.type().dtype}}));
}

void AddUnaryRules(Rules& rules) {
  const auto add = [&](const char* name, Formula formula) {
    rules[name] = ElementwiseRule(1, std::move(formula));
  };
  constexpr std::pair<const char*, const char*> kSame[] = {
      {"ceil", "Ceil"},         {"cosine", "Cos"},
      {"exponential", "Exp"},   {"exponential_minus_one", "Expm1"},
      {"floor", "Floor"},       {"is_finite", "IsFinite"},
      {"log", "Log"},           {"log_plus_one", "Log1p"},
      {"logistic", "Sigmoid"},  {"round_nearest_even", "Rint"},
      {"rsqrt", "Rsqrt"},       {"sine", "Sin"},
      {"sqrt", "Sqrt"},         {"tan", "Tan"},
      {"tanh", "Tanh"},         {"@mhlo.erf", "Erf"},
      {"@mhlo.tan", "Tan"},     {"@mhlo.acos", "Acos"},
      {"@mhlo.acosh", "Acosh"}, {"@mhlo.asin", "Asin"},
      {"@mhlo.asinh", "Asinh"}, {"@mhlo.atan", "Atan"},
      {"@mhlo.atanh", "Atanh"}, {"@mhlo.cosh", "Cosh"},
      {"@mhlo.sinh", "Sinh"},   {"@mhlo.erfc", "Erfc"}};
  for (const auto& [name, op] : kSame) add(name, [op = op](const Operands& x) { return x.Op(op, {x[0]}); });
  add("abs", [](const Operands& x) {
    return IsComplex(x.dtype())    ? Part(x.emit, "ComplexAbs", x[0])
           : IsUnsigned(x.dtype()) ? x[0]
                                   : x.Op("Abs", {x[0]});
  });
  add("negate", [](const Operands& x) {
    return IsUnsigned(x.dtype()) ? x.Op("Sub", {x.Number(0), x[0]}) : x.Op("Neg", {x[0]});
  });
  add("not", [](const Operands& x) { return x.Op(x.dtype() == kBool ? "LogicalNot" : "Invert", {x[0]}); });
  add("real", [](const Operands& x) { return IsComplex(x.dtype()) ? Part(x.emit, "Real", x[0]) : x[0]; });
  add("imag", [](const Operands& x) {
    return IsComplex(x.dtype()) ? Part(x.emit, "Imag", x[0]) : x.Op("ZerosLike", {x[0]});
  });
  add("sign", [](const Operands& x) { return Sign(x.emit, x[0]); });
  add("popcnt", [](const Operands& x) { return CountOnes(x.emit, x[0]); });
  add("count_leading_zeros", LeadingZeros);
  add("round_nearest_afz", RoundAwayFromZero);
  add("cbrt", CubeRoot);
  for (const char* name : {"convert", "uniform_quantize", "uniform_dequantize"}) add(name, Convert);
  add("reduce_precision", [](const Operands& x) {
    return x.emit.Op(
        "XlaReducePrecision", {x[0]},
        {{"exponent_bits", x.site.Int("exponent_bits")}, {"mantissa_bits", x.site.Int("mantissa_bits")}});
  });
}

void AddBinaryRules(Rules& rules) {
  const auto add = [&](const char* name, Formula formula) {
    rules[name] = ElementwiseRule(2, std::move(formula));
  };
  // For numbers, and for bools.
  constexpr std::array<const char*, 3> kSame[] = {
      {"add", "AddV2", "LogicalOr"},    {"multiply", "Mul", "LogicalAnd"},
      {"subtract", "Sub", "NotEqual"},  {"and", "BitwiseAnd", "LogicalAnd"},
      {"or", "BitwiseOr", "LogicalOr"}, {"xor", "BitwiseXor", "NotEqual"}};
  for (const auto& row : kSame)
    add(row[0], [row](const Operands& x) { return x.Op(row[x.dtype() == kBool ? 2 : 1], {x[0], x[1]}); });
  add("maximum", [](const Operands& x) { return Extreme(x, true, x[0], x[1]); });
  add("minimum", [](const Operands& x) { return Extreme(x, false, x[0], x[1]); });
  add("divide", [](const Operands& x) { return Divide(x, false); });
  add("remainder", [](const Operands& x) { return Divide(x, true); });
  add("shift_left", [](const Operands& x) { return Shift(x, "LeftShift", false); });
  add("shift_right_logical", [](const Operands& x) { return Shift(x, "RightShift", false); });
  add("shift_right_arithmetic", [](const Operands& x) { return Shift(x, "RightShift", true); });
  add("complex", [](const Operands& x) {
    return x.emit.Op("Complex", {x[0], x[1]}, {{"Tout", x.site.type().dtype}});
  });
  add("power", Power);
  add("atan2", Atan2);
  add("compare", Compare);
}

}  // namespace

Endpoint TotalOrderKey(Emitter& emit, Endpoint x) {
  const DType dtype = IntegerOfSize(DTypeOf(x), true);
  const Endpoint bits = emit.Op("Bitcast", {x}, {{"type", dtype}});
  const Endpoint flipped =
      emit.Op("BitwiseXor", {bits, Integer(emit, UINT64_MAX >> (65 - BitsIn(dtype)), dtype)});
  return emit.Select(emit.With("Less", bits, 0), flipped, bits);
}

void AddElementwiseRules(Rules& rules) {
  AddUnaryRules(rules);
  AddBinaryRules(rules);
  rules["select"] = ElementwiseRule(3, [](const Operands& x) {
    return x.Op("SelectV2", {x[0], x[1], x[2]});
  });
  rules["clamp"] = ElementwiseRule(
      3, [](const Operands& x) { return Extreme(x, false, Extreme(x, true, x[1], x[0]), x[2]); });
  rules["bitcast_convert"] = {Bitcast, true};
  rules["map"] = {Map};
}

}  // namespace runnel::stablehlo
