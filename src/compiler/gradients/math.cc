// The gradients of elementwise ops, reductions and products.

#include <cmath>
#include <numbers>

#include "base/error.h"
#include "compiler/gradients/rules.h"

namespace runnel::gradients {
namespace {

Endpoint Conjugate(const Step& s, Endpoint z) {
  return DTypeOf(z) == DType::kComplex64 || DTypeOf(z) == DType::kComplex128 ? s.Op("Conj", z) : z;
}
Endpoint Inverse(const Step& s, Endpoint x) { return s.Op("Reciprocal", x); }
// `number` plus `sign` times the square of the input.
Endpoint Quadratic(const Step& s, double number, double sign) {
  return s.emit.With("AddV2", s.emit.With("Mul", s.Op("Square", s.x(0)), sign), number);
}
Endpoint Bell(const Step& s, double sign) {
  return s.emit.With("Mul", s.Op("Exp", Quadratic(s, 0, -1)), sign * 2 * std::numbers::inv_sqrtpi);
}

void AddUnary(Rules& rules) {
  using Derivative = Endpoint (*)(const Step& s);
  const std::pair<const char*, Derivative> derivatives[] = {
      {"Abs", [](const Step& s) { return s.Op("Sign", s.x(0)); }},
      {"Square", [](const Step& s) { return s.emit.With("Mul", s.x(0), 2); }},
      {"Exp", [](const Step& s) { return s.y(); }},
      {"Expm1", [](const Step& s) { return s.Op("Exp", s.x(0)); }},
      {"Log", [](const Step& s) { return Inverse(s, s.x(0)); }},
      {"Log1p", [](const Step& s) { return Inverse(s, s.emit.With("AddV2", s.x(0), 1)); }},
      {"Sin", [](const Step& s) { return s.Op("Cos", s.x(0)); }},
      {"Cos", [](const Step& s) { return s.Op("Neg", s.Op("Sin", s.x(0))); }},
      {"Tan", [](const Step& s) { return s.emit.With("AddV2", s.Op("Square", s.y()), 1); }},
      {"Sinh", [](const Step& s) { return s.Op("Cosh", s.x(0)); }},
      {"Cosh", [](const Step& s) { return s.Op("Sinh", s.x(0)); }},
      {"Asin", [](const Step& s) { return s.Op("Rsqrt", Quadratic(s, 1, -1)); }},
      {"Acos", [](const Step& s) { return s.Op("Neg", s.Op("Rsqrt", Quadratic(s, 1, -1))); }},
      {"Atan", [](const Step& s) { return Inverse(s, Quadratic(s, 1, 1)); }},
      {"Asinh", [](const Step& s) { return Inverse(s, s.Op("Cosh", s.y())); }},
      {"Acosh", [](const Step& s) { return Inverse(s, s.Op("Sinh", s.y())); }},
      {"Atanh", [](const Step& s) { return Inverse(s, Quadratic(s, 1, -1)); }},
      {"Erf", [](const Step& s) { return Bell(s, 1); }},
      {"Erfc", [](const Step& s) { return Bell(s, -1); }},
      {"Lgamma", [](const Step& s) { return s.Op("Digamma", s.x(0)); }}};
  for (const auto& [op, derivative] : derivatives)
    rules[op] = [derivative = derivative](const Step& s) {
      return Endpoints{s.Mul(s.dy(), Conjugate(s, derivative(s)))};
    };
  for (const char* op : {"Sqrt", "Rsqrt", "Reciprocal", "Inv", "Tanh", "Sigmoid"})
    rules[op] = [](const Step& s) { return Endpoints{s.Op(s.node.op + "Grad", s.y(), s.dy())}; };
  for (const char* op : {"Neg", "Conj"})
    rules[op] = [](const Step& s) { return Endpoints{s.Op(s.node.op, s.dy())}; };
  for (const char* op : {"Sign", "Floor", "Ceil", "Round", "Rint"})
    rules[op] = [](const Step& s) { return Endpoints{s.Op("ZerosLike", s.x(0))}; };
  for (const char* op : {"Cast", "Real"})
    rules[op] = [](const Step& s) { return Endpoints{s.emit.Cast(s.dy(), DTypeOf(s.x(0)))}; };
  rules["Imag"] = [](const Step& s) {
    return Endpoints{s.emit.Op("Complex", {s.Op("ZerosLike", s.dy()), s.dy()}, {{"Tout", DTypeOf(s.x(0))}})};
  };
  rules["ComplexAbs"] = [](const Step& s) {
    return Endpoints{s.Mul(s.emit.Cast(s.dy(), DTypeOf(s.x(0))), s.Op("Sign", s.x(0)))};
  };
}

// The gradient goes to the first operand where `condition` holds, and else to the second.
Endpoints Chosen(const Step& s, Endpoint condition) {
  const Endpoint zero = s.emit.Number(0, DTypeOf(s.y()));
  return {s.emit.Select(condition, s.dy(), zero), s.emit.Select(condition, zero, s.dy())};
}

Endpoints Power(const Step& s) {
  const Endpoint base = s.x(0);
  const Endpoint has_logarithm = s.emit.With(Conjugate(s, base) == base ? "Greater" : "NotEqual", base, 0);
  const Endpoint logarithm = s.Op("Log", s.emit.Select(has_logarithm, base, s.emit.Number(1, DTypeOf(base))));
  const Endpoint slope = s.Mul(s.x(1), s.Op("Pow", base, s.emit.With("Sub", s.x(1), 1)));
  return {s.Mul(s.dy(), Conjugate(s, slope)), s.Mul(s.dy(), Conjugate(s, s.Mul(s.y(), logarithm)))};
}

void AddBinary(Rules& rules) {
  // Each rule gives gradients in the shape of the result.
  const auto add = [&](std::initializer_list<const char*> ops, Endpoints (*whole)(const Step& s)) {
    for (const char* op : ops) {
      rules[op] = [whole](const Step& s) {
        const Endpoints parts = whole(s);
        return Endpoints{s.SumTo(parts[0], s.x(0)), s.SumTo(parts[1], s.x(1))};
      };
    }
  };
  add({"Add", "AddV2"}, [](const Step& s) { return Endpoints{s.dy(), s.dy()}; });
  add({"Sub"}, [](const Step& s) { return Endpoints{s.dy(), s.Op("Neg", s.dy())}; });
  add({"Mul"}, [](const Step& s) {
    return Endpoints{s.Mul(s.dy(), Conjugate(s, s.x(1))), s.Mul(s.dy(), Conjugate(s, s.x(0)))};
  });
  add({"Div", "RealDiv", "DivNoNan"}, [](const Step& s) {
    const Endpoint first = s.Op(s.node.op, s.dy(), Conjugate(s, s.x(1)));
    return Endpoints{first, s.Op("Neg", s.Mul(first, Conjugate(s, s.y())))};
  });
  add({"SquaredDifference"}, [](const Step& s) {
    const Endpoint first = s.Mul(s.emit.With("Mul", s.dy(), 2), s.Op("Sub", s.x(0), s.x(1)));
    return Endpoints{first, s.Op("Neg", first)};
  });
  add({"FloorMod"}, [](const Step& s) {
    return Endpoints{s.dy(), s.Op("Neg", s.Mul(s.dy(), s.Op("FloorDiv", s.x(0), s.x(1))))};
  });
  add({"Atan2"}, [](const Step& s) {
    const Endpoint scale =
        s.Op("RealDiv", s.dy(), s.Op("AddV2", s.Op("Square", s.x(0)), s.Op("Square", s.x(1))));
    return Endpoints{s.Mul(scale, s.x(1)), s.Op("Neg", s.Mul(scale, s.x(0)))};
  });
  add({"Complex"}, [](const Step& s) {
    const Attrs part{{"Tout", DTypeOf(s.x(0))}};
    return Endpoints{s.emit.Op("Real", {s.dy()}, part), s.emit.Op("Imag", {s.dy()}, part)};
  });
  add({"Pow"}, Power);
  add({"Maximum"}, [](const Step& s) { return Chosen(s, s.Op("GreaterEqual", s.x(0), s.x(1))); });
  add({"Minimum"}, [](const Step& s) { return Chosen(s, s.Op("LessEqual", s.x(0), s.x(1))); });
  rules["SelectV2"] = [](const Step& s) {
    const Endpoints parts = Chosen(s, s.x(0));
    return Endpoints{{}, s.SumTo(parts[0], s.x(1)), s.SumTo(parts[1], s.x(2))};
  };
  rules["Select"] = [](const Step& s) {
    const Endpoint zeros = s.Op("ZerosLike", s.dy());
    return Endpoints{{}, s.Op("Select", s.x(0), s.dy(), zeros), s.Op("Select", s.x(0), zeros, s.dy())};
  };
  rules["AddN"] = [](const Step& s) { return Endpoints(s.node.inputs.size(), s.dy()); };
}

Endpoint Over(const Step& s, const char* op, Endpoint x) {
  return s.emit.Op(op, {x, s.x(1)}, {{"keep_dims", true}});
}

// A reduction's result or its gradient, with the reduced axes back as axes of size 1.
Endpoint WithAxesKept(const Step& s, Endpoint reduced) {
  const Endpoint rank = s.Op("Rank", s.x(0));
  const Endpoint axes = s.Op("FloorMod", s.Op("Reshape", s.Int32(s.x(1)), s.emit.Ints({-1, 1})), rank);
  const Endpoint is_reduced =
      s.Op("Any", s.Op("Equal", axes, s.Op("Range", s.Int(0), rank, s.Int(1))), s.Int(0));
  return s.Op("Reshape", reduced, s.emit.Select(is_reduced, s.Int(1), s.Shape(s.x(0))));
}

Endpoint Spread(const Step& s) { return s.Op("BroadcastTo", WithAxesKept(s, s.dy()), s.Shape(s.x(0))); }

// Each element's gradient is the product of the others, which a division gives unless some are zero.
Endpoints Product(const Step& s) {
  const DType dtype = DTypeOf(s.y());
  const Endpoint is_zero = s.emit.With("Equal", s.x(0), 0);
  const Endpoint safe = s.emit.Select(is_zero, s.emit.Number(1, dtype), s.x(0));
  const Endpoint others_have_no_zero = s.Op("Equal", Over(s, "Sum", s.Int32(is_zero)), s.Int32(is_zero));
  const Endpoint others = s.emit.Select(others_have_no_zero, s.Op("RealDiv", Over(s, "Prod", safe), safe),
                                        s.emit.Number(0, dtype));
  return {s.Mul(Spread(s), Conjugate(s, others))};
}

void AddReductions(Rules& rules) {
  rules["Sum"] = [](const Step& s) { return Endpoints{Spread(s)}; };
  rules["Mean"] = [](const Step& s) {
    const Endpoint count =
        s.Op("FloorDiv", s.Op("Size", s.x(0)), s.emit.With("Maximum", s.Op("Size", s.y()), 1));
    return Endpoints{s.Op("RealDiv", Spread(s), s.emit.Cast(count, DTypeOf(s.y())))};
  };
  // Ties share it.
  rules["Max"] = rules["Min"] = [](const Step& s) {
    const Endpoint wins = s.emit.Cast(s.Op("Equal", s.x(0), WithAxesKept(s, s.y())), DTypeOf(s.y()));
    return Endpoints{s.Mul(s.Op("RealDiv", wins, Over(s, "Sum", wins)), Spread(s))};
  };
  rules["Prod"] = Product;
  rules["Cumsum"] = [](const Step& s) {
    return Endpoints{s.emit.Op(
        "Cumsum", {s.dy(), s.x(1)},
        {{"exclusive", s.node.attrs.Bool("exclusive")}, {"reverse", !s.node.attrs.Bool("reverse")}})};
  };
}

Endpoints MatrixProduct(const Step& s) {
  const bool is_batched = s.node.op != "MatMul";
  const char* const left_flag = is_batched ? "adj_x" : "transpose_a";
  const char* const right_flag = is_batched ? "adj_y" : "transpose_b";
  const auto times = [&](Endpoint a, bool flips_a, Endpoint b, bool flips_b) {
    return s.emit.Op(is_batched ? "BatchMatMulV2" : "MatMul", {a, b},
                     {{left_flag, flips_a}, {right_flag, flips_b}});
  };
  // A batched product takes adjoints, and a plain one transposes.
  const Endpoint a = is_batched ? s.x(0) : Conjugate(s, s.x(0));
  const Endpoint b = is_batched ? s.x(1) : Conjugate(s, s.x(1));
  const bool flips_a = s.node.attrs.Bool(left_flag);
  const bool flips_b = s.node.attrs.Bool(right_flag);
  const Endpoint da = flips_a ? times(b, flips_b, s.dy(), true) : times(s.dy(), false, b, !flips_b);
  const Endpoint db = flips_b ? times(s.dy(), true, a, flips_a) : times(a, !flips_a, s.dy(), false);
  return is_batched ? Endpoints{s.SumTo(da, s.x(0)), s.SumTo(db, s.x(1))} : Endpoints{da, db};
}

}  // namespace

void AddMathRules(Rules& rules) {
  AddUnary(rules);
  AddBinary(rules);
  AddReductions(rules);
  for (const char* op : {"MatMul", "BatchMatMul", "BatchMatMulV2"}) rules[op] = MatrixProduct;
}

}  // namespace runnel::gradients
