#include <algorithm>

#include "gpu/lowering/context.h"

namespace runnel::cuda {
namespace {

using enum Op;
using Values = const std::vector<int>&;

LoweringRule Formula(Takes takes, const Lowering::Formula& formula) {
  return {takes, [formula](const Lowering& c) { c.Pointwise(formula); }};
}

int Reciprocal(MapBuilder& m, int x) { return m.Apply(kDiv, {m.NumberLike(x, 1), x}); }
int Scaled(MapBuilder& m, int x, double factor) { return m.Apply(kMul, {x, m.NumberLike(x, factor)}); }
int IfNegative(MapBuilder& m, int x, int then, int otherwise) {
  return m.Apply(kSelect, {m.Apply(kLess, {x, m.NumberLike(x, 0)}), then, otherwise});
}

void RequireSameShape(const Lowering& c, int a, int b) {
  Require(c.InShape(a) == c.InShape(b), "the shapes ", c.InShape(a), " and ", c.InShape(b), " differ");
}

// A vector, as it broadcasts along the channels of the first input.
View AlongChannels(const Lowering& c, int input) {
  const bool channels_first = c.attrs.Has("data_format") && c.attrs.String("data_format").starts_with("NC");
  const Shape image = c.InShape(0);
  Require(image.rank() >= 2 && c.InShape(input) == Shape{channels_first ? image[1] : image.back()},
          "its input ", input, " does not fit the channels of ", image);
  Dims sizes(channels_first ? image.rank() - 1 : 1, 1);
  sizes[0] = c.InShape(input)[0];
  return c.Reshape(c.In(input), sizes);
}

void BatchNorm(const Lowering& c) {
  Require(c.InShape(0).rank() == std::ssize(c.attrs.String("data_format")),
          "its input does not fit its data_format");
  c.Pointwise({c.In(0), AlongChannels(c, 1), AlongChannels(c, 2), AlongChannels(c, 3), AlongChannels(c, 4)},
              [&](MapBuilder& m, Values v) {
                const int spread = m.Apply(kAdd, {v[4], m.NumberLike(v[4], c.attrs.Float("epsilon"))});
                const int scale = m.Apply(kMul, {m.Apply(kRsqrt, {spread}), v[1]});
                return m.Apply(kAdd, {m.Apply(kMul, {m.Apply(kSub, {v[0], v[3]}), scale}), v[2]});
              });
}

void CheckBatchNorm(const Node& node, const std::vector<Use>& uses) {
  const auto reads_more = [](Use use) {
    return use.input != Use::kControl && use.consumer->inputs[use.input].port > 0;
  };
  if (node.attrs.Bool("is_training") || std::ranges::any_of(uses, reads_more))
    throw Unimplemented("the GPU normalises only for inference");
}

// Its condition is a scalar, or has the others' shape, or chooses whole rows.
void Select(const Lowering& c) {
  RequireSameShape(c, 1, 2);
  View condition = c.In(0);
  if (condition.rank() == 1 && c.InShape(1).rank() > 1) {
    Require(condition.sizes[0] == c.InShape(1)[0], "its condition does not have one value for each row");
    condition.sizes.resize(c.InShape(1).rank(), 1);
    condition.strides.resize(condition.sizes.size());
  } else if (condition.rank() > 0) {
    RequireSameShape(c, 0, 1);
  }
  c.Pointwise({condition, c.In(1), c.In(2)}, [](MapBuilder& m, Values v) { return m.Apply(kSelect, v); });
}

void AddN(const Lowering& c) {
  for (int index = 1; index < c.InputCount(); ++index) RequireSameShape(c, 0, index);
  c.Pointwise([](MapBuilder& m, Values v) {
    int sum = v[0];
    for (size_t index = 1; index < v.size(); ++index) sum = m.Apply(kAdd, {sum, v[index]});
    return sum;
  });
}

// A kernel has room for some hundreds of pointers.
void CheckAddN(const Node& node, const std::vector<Use>& /*uses*/) {
  if (node.inputs.size() > 128) throw Unimplemented("the GPU adds at most 128 tensors at once");
}

void ClipByValue(const Lowering& c) {
  for (const int bound : {1, 2}) {
    if (c.InShape(bound).rank() > 0) RequireSameShape(c, 0, bound);
  }
  c.Pointwise([](MapBuilder& m, Values v) { return m.Apply(kMax, {m.Apply(kMin, {v[0], v[2]}), v[1]}); });
}

void Cast(const Lowering& c) {
  c.Pointwise([&](MapBuilder& m, Values v) { return m.Cast(v[0], c.OutType()); });
}

void CheckCast(const Node& node, const std::vector<Use>& /*uses*/) {
  if (node.attrs.Bool("Truncate")) throw Unimplemented("the GPU rounds, and does not truncate");
}

void LeakyRelu(const Lowering& c) {
  c.Pointwise([&](MapBuilder& m, Values v) {
    return IfNegative(m, v[0], Scaled(m, v[0], c.attrs.Float("alpha")), v[0]);
  });
}

void AddSingleInstructions(LoweringRules& rules) {
  const auto add = [&](Takes takes, std::initializer_list<std::pair<std::string_view, Op>> ops) {
    for (const auto& entry : ops)
      rules.Add(entry.first,
                Formula(takes, [op = entry.second](MapBuilder& m, Values v) { return m.Apply(op, v); }));
  };
  add(Takes::kFloats, {{"Floor", kFloor},
                       {"Ceil", kCeil},
                       {"Round Rint", kRound},
                       {"Sqrt", kSqrt},
                       {"Rsqrt", kRsqrt},
                       {"Exp", kExp},
                       {"Expm1", kExpm1},
                       {"Log", kLog},
                       {"Log1p", kLog1p},
                       {"Tanh", kTanh},
                       {"Erf", kErf},
                       {"Erfc", kErfc},
                       {"Sin", kSin},
                       {"Cos", kCos},
                       {"RealDiv Div", kDiv},
                       {"Pow", kPow}});
  add(Takes::kNumbers, {{"Neg", kNeg},
                        {"Abs", kAbs},
                        {"Relu", kRelu},
                        {"Relu6", kRelu6},
                        {"Add AddV2", kAdd},
                        {"Sub", kSub},
                        {"Mul", kMul},
                        {"Minimum", kMin},
                        {"Maximum", kMax},
                        {"Less", kLess},
                        {"LessEqual", kLessEqual}});
  add(Takes::kAnything, {{"Equal", kEqual},
                         {"LogicalNot", kNot},
                         {"LogicalAnd", kAnd},
                         {"LogicalOr", kOr},
                         {"SelectV2", kSelect}});
}

void AddFormulas(LoweringRules& rules) {
  const auto add = [&](std::string_view ops, Takes takes, const Lowering::Formula& formula) {
    rules.Add(ops, Formula(takes, formula));
  };
  add("Greater", Takes::kNumbers, [](MapBuilder& m, Values v) { return m.Apply(kLess, {v[1], v[0]}); });
  add("GreaterEqual", Takes::kNumbers, [](MapBuilder& m, Values v) {
    return m.Apply(kLessEqual, {v[1], v[0]});
  });
  add("NotEqual", Takes::kAnything,
      [](MapBuilder& m, Values v) { return m.Apply(kNot, {m.Apply(kEqual, v)}); });
  add("ZerosLike", Takes::kAnything, [](MapBuilder& m, Values v) { return m.NumberLike(v[0], 0); });
  add("OnesLike", Takes::kAnything, [](MapBuilder& m, Values v) { return m.NumberLike(v[0], 1); });
  add("Square", Takes::kNumbers, [](MapBuilder& m, Values v) { return m.Apply(kMul, {v[0], v[0]}); });
  add("SquaredDifference", Takes::kNumbers, [](MapBuilder& m, Values v) {
    const int difference = m.Apply(kSub, v);
    return m.Apply(kMul, {difference, difference});
  });
  add("Reciprocal Inv", Takes::kFloats, [](MapBuilder& m, Values v) { return Reciprocal(m, v[0]); });
  add("DivNoNan", Takes::kFloats, [](MapBuilder& m, Values v) {
    const int zero = m.NumberLike(v[0], 0);
    return m.Apply(kSelect, {m.Apply(kEqual, {v[1], zero}), zero, m.Apply(kDiv, v)});
  });
  add("Sigmoid", Takes::kFloats, [](MapBuilder& m, Values v) {
    return Reciprocal(m, m.Apply(kAdd, {m.NumberLike(v[0], 1), m.Apply(kExp, {m.Apply(kNeg, v)})}));
  });
  add("Softplus", Takes::kFloats, [](MapBuilder& m, Values v) {
    return m.Apply(
        kAdd, {m.Apply(kRelu, v), m.Apply(kLog1p, {m.Apply(kExp, {m.Apply(kNeg, {m.Apply(kAbs, v)})})})});
  });
  add("Softsign", Takes::kFloats, [](MapBuilder& m, Values v) {
    return m.Apply(kDiv, {v[0], m.Apply(kAdd, {m.NumberLike(v[0], 1), m.Apply(kAbs, v)})});
  });
  add("Elu", Takes::kFloats,
      [](MapBuilder& m, Values v) { return IfNegative(m, v[0], m.Apply(kExpm1, v), v[0]); });
  add("Selu", Takes::kFloats, [](MapBuilder& m, Values v) {
    return IfNegative(m, v[0], Scaled(m, m.Apply(kExpm1, v), 1.7580993408473769),
                      Scaled(m, v[0], 1.0507009873554805));
  });
}

}  // namespace

void AddElementwiseRules(LoweringRules& rules) {
  AddSingleInstructions(rules);
  AddFormulas(rules);
  rules.Add("BiasAdd BiasAddV1", {Takes::kNumbers, [](const Lowering& c) {
                                    c.Pointwise({c.In(0), AlongChannels(c, 1)},
                                                [](MapBuilder& m, Values v) { return m.Apply(kAdd, v); });
                                  }});
  rules.Add("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
            {Takes::kFloats, BatchNorm, {}, CheckBatchNorm});
  rules.Add("Select", {Takes::kAnything, Select});
  rules.Add("AddN", {Takes::kNumbers, AddN, {}, CheckAddN});
  rules.Add("ClipByValue", {Takes::kNumbers, ClipByValue});
  rules.Add("Cast", {Takes::kAnything, Cast, {}, CheckCast});
  rules.Add("LeakyRelu", {Takes::kFloats, LeakyRelu});
}

}  // namespace runnel::cuda
