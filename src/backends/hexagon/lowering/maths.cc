#include "backends/hexagon/lowering/context.h"
#include "base/error.h"

namespace runnel {
namespace {

using Edge = Tables::Edge;

void AsItIs(const Lowering& c) { c.SetAll(c.Add(c.node.op, c.Inputs())); }

Edge Number(const Lowering& c, std::string_view role, float value) {
  return c.Constant(role, Tensor::Scalar(value));
}

void AddN(const Lowering& c) {
  Edge sum = c.In(0);
  for (int index = 1; index < std::ssize(c.node.inputs); ++index) sum = c.Add("Add", {sum, c.In(index)});
  c.Set(sum);
}

// Small whole exponents, as in GELU's approximation.
void Pow(const Lowering& c) {
  const Tensor* exponent = c.Known(1);
  const bool is_number =
      exponent != nullptr && exponent->dtype() == DType::kFloat && exponent->elements() == 1;
  const float power = is_number ? exponent->scalar<float>() : 0;
  if (power != 1 && power != 2 && power != 3 && power != 4)
    throw Unimplemented("the device takes only constant powers from 1 to 4");
  Edge product = c.In(0);
  for (int factors = 1; factors < static_cast<int>(power); ++factors)
    product = c.Add("Mul", {product, c.In(0)});
  c.Set(product);
}

void Cast(const Lowering& c) {
  const DType from = c.attrs.Type("SrcT");
  if (c.attrs.Bool("Truncate") || CodeDType(from) != from)
    throw Unimplemented("the device neither truncates nor casts codes");
  c.Set(from == c.attrs.Type("DstT") ? c.In(0) : c.Add("Cast", {c.In(0)}));
}

void Reduce(const Lowering& c) {
  const int rank = c.InShape(0).rank();
  std::vector<int64_t> axes = c.Ints(1);
  for (int64_t& axis : axes) axis = NormalizeAxis(axis, rank) - rank;
  c.Set(c.Add(c.node.op, {c.In(0), c.IntsConstant("axes", axes)},
              c.attrs.Bool("keep_dims") ? Tables::Padding::kKeepsAxes : Tables::Padding::kValid));
}

void FindBest(const Lowering& c) {
  const Edge example = c.Constant("output_type", Tensor::Zeros(c.attrs.Type("output_type"), {}));
  c.Set(c.Add(c.node.op, {c.In(0), c.AxisConstant(c.Int(1), c.InShape(0).rank()), example}));
}

// `names` are the attributes that transpose each operand.
std::vector<Edge> Factors(const Lowering& c, std::array<const char*, 2> names) {
  std::vector<Edge> inputs = c.Inputs();
  for (int side = 0; side < 2; ++side) {
    const int rank = c.InShape(side).rank();
    Require(rank >= 2, "its input ", side, " is no matrix");
    if (c.attrs.Bool(names[side]))
      inputs[side] = c.Transpose(inputs[side],
                                 rank == 2 ? std::vector<int64_t>{1, 0} : std::vector<int64_t>{0, 1, 3, 2});
  }
  return inputs;
}

void MatMul(const Lowering& c) { c.SetAll(c.Add(c.node.op, Factors(c, {"transpose_a", "transpose_b"}))); }

// With one matrix on the right it is a plain product, which can be quantised.
void BatchMatMul(const Lowering& c) {
  const std::vector<Edge> factors = Factors(c, {"adj_x", "adj_y"});
  if (c.InShape(1).rank() > 2) return c.Set(c.Add("BatchMatMulV2", factors));
  const Shape left = c.tables.ValueOf(factors[0]).shape;
  c.Set(c.Reshape(c.Add("MatMul", {c.Reshape(factors[0], {left.Product(0, 3), left[3]}), factors[1]}),
                  c.OutShape()));
}

void Recode(const Lowering& c) {
  const bool is_usual =
      c.attrs.String("mode") == "MIN_FIRST" && c.attrs.Int("axis") == -1 &&
      (!c.attrs.Has("ensure_minimum_range") || c.attrs.Float("ensure_minimum_range") == 0.01F);
  if (!is_usual)
    throw Unimplemented(
        "the device quantises only in the mode MIN_FIRST, with one range and the default least width");
  AsItIs(c);
}

}  // namespace

void AddMathsLowerings(LoweringTable& table) {
  table.Add(
      "Relu Elu Selu Softplus Softsign Tanh Sigmoid Neg Abs Floor Sqrt Rsqrt Exp Log Erf Erfc Softmax "
      "LogSoftmax "
      "Add Sub Mul RealDiv Minimum Maximum SquaredDifference Requantize RequantizationRange "
      "QuantizeDownAndShrinkRange QuantizedRelu QuantizedRelu6 QuantizedBiasAdd",
      AsItIs);
  table.Add("AddV2", [](const Lowering& c) { c.Set(c.tables.Add(c.node.name, "Add", c.Inputs())); });
  table.Add("Div", [](const Lowering& c) { c.Set(c.Add("RealDiv", c.Inputs())); });
  table.Add("Square", [](const Lowering& c) { c.Set(c.Add("Mul", {c.In(0), c.In(0)})); });
  table.Add("Reciprocal Inv", [](const Lowering& c) {
    c.Set(c.Add("RealDiv", {Number(c, "one", 1), c.In(0)}));
  });
  table.Add("Relu6", [](const Lowering& c) { c.Set(c.Add("Relu6", {c.In(0), Number(c, "limit", 6)})); });
  table.Add("LeakyRelu", [](const Lowering& c) {
    c.Set(c.Add("PRelu", {c.In(0), Number(c, "alpha", c.attrs.Float("alpha"))}));
  });
  table.Add("ClipByValue", [](const Lowering& c) {
    c.Set(c.Add("Maximum", {c.Add("Minimum", {c.In(0), c.In(2)}), c.In(1)}));
  });
  table.Add("AddN", AddN);
  table.Add("Pow", Pow);
  table.Add("Cast", Cast);
  table.Add("Sum Mean Prod Min Max", Reduce);
  table.Add("ArgMax ArgMin", FindBest);
  table.Add("MatMul QuantizedMatMul", MatMul);
  table.Add("BatchMatMul BatchMatMulV2 BatchMatMulV3", BatchMatMul);
  table.Add("QuantizeV2 Dequantize", Recode);
}

}  // namespace runnel
