// The passes trust each op's traits, so these tests try every op that claims one.
#include "kernels/cast.h"
#include "ops/all_ops.h"
#include "ops/fused/row_step.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

std::vector<const Signature*> OpsThatClaim(bool OpTraits::*trait) {
  std::vector<const Signature*> ops;
  for (const std::string_view text : AllOps().SignatureTexts()) {
    const Signature* signature = AllOps().FindSignature(ParseSignature(text).name);
    if (signature->traits.*trait) ops.push_back(signature);
  }
  EXPECT_FALSE(ops.empty());
  return ops;
}

Tensor Result(const Signature& op, std::vector<Tensor> operands) {
  if (op.inputs.size() == 1) operands.resize(1);
  if (op.name == "XlaReducePrecision")
    return RunOp(op.name, operands, {{"exponent_bits", Int(5)}, {"mantissa_bits", Int(1)}})[0];
  return RunOp(op.name, operands, op.name == "Cast" ? Attrs{{"DstT", DType::kDouble}} : Attrs())[0];
}

Tensor Reversed(const Tensor& vector) { return RunOp("ReverseV2", {vector, I32({1}, {0})})[0]; }

// Calls `check` with two vectors of each dtype that the op takes.
void ForEachDType(const Signature& op, const std::function<void(const Tensor&, const Tensor&)>& check) {
  int taken = 0;
  for (const DType dtype : {DType::kFloat, DType::kInt32, DType::kBool, DType::kComplex64}) {
    SCOPED_TRACE(Cat(op.name, " of ", dtype));
    const Tensor ones = CastTo(dtype, F32({2}, {1, 1}));
    if (!Capture([&] { Result(op, {ones, ones}); }).ok()) continue;
    check(CastTo(dtype, F32({5}, {-2.5, 0, 0.25, 7.5, 3})), CastTo(dtype, F32({5}, {2, 1.5, 4, 1, 3})));
    ++taken;
  }
  EXPECT_GT(taken, 0) << op.name;
}

TEST(Traits, AreReadFromTheSignature) {
  const Signature variable =
      ParseSignature("stateful variable V() -> (y: float) where n: int = 1 => {@n} {}");
  EXPECT_EQ(variable.name, "V");
  EXPECT_TRUE(variable.is_stateful && variable.traits.variable && variable.traits.reads_state);
  EXPECT_FALSE(variable.traits.elementwise);
  const std::pair<std::string, std::string> formulas[] = {
      {"F(x: float) -> (y: float)", ""},
      {"F(x: float) -> (y: float) => {}", "{}"},
      {"F(x: T) -> (y: T) where T: type => {a[0] ?}", "{a[0] ?}"},
      {"F() -> (y: float) where s: string = ' => ' => {...}", "{...}"},
      {"elementwise F(x: float) -> (y: float)", "{a}"},
      {"broadcasts F(x: float, y: float) -> (z: float)", "{a|b}"},
  };
  for (const auto& [text, formula] : formulas) EXPECT_EQ(ParseSignature(text).shape_formula, formula) << text;
  EXPECT_TRUE(Fails([] { ParseSignature("comutative F() -> ()"); }, Code::kInternal, "'comutative'"));
  EXPECT_FALSE(AllOps().TraitsOf("NoSuchOp").identity);
}

TEST(Traits, OfAlgebraHold) {
  for (const Signature* op : OpsThatClaim(&OpTraits::involution)) {
    ForEachDType(*op, [&](const Tensor& /*x*/, const Tensor& y) {
      EXPECT_TRUE(TensorsMatch(Result(*op, {Result(*op, {y})}), y));
    });
  }
  for (const Signature* op : OpsThatClaim(&OpTraits::idempotent)) {
    ForEachDType(*op, [&](const Tensor& x, const Tensor& /*y*/) {
      EXPECT_TRUE(TensorsMatch(Result(*op, {Result(*op, {x})}), Result(*op, {x})));
    });
  }
  for (const Signature* op : OpsThatClaim(&OpTraits::commutative)) {
    ForEachDType(*op, [&](const Tensor& x, const Tensor& y) {
      EXPECT_TRUE(TensorsMatch(Result(*op, {x, y}), Result(*op, {y, x})));
    });
  }
}

TEST(Traits, ElementwiseOpsIgnorePosition) {
  for (const Signature* op : OpsThatClaim(&OpTraits::elementwise)) {
    ForEachDType(*op, [&](const Tensor& x, const Tensor& y) {
      EXPECT_TRUE(TensorsMatch(Result(*op, {Reversed(x), Reversed(y)}), Reversed(Result(*op, {x, y}))));
    });
  }
}

TEST(Traits, OnlyPartialOpsRefuseOperands) {
  for (const Signature* op : OpsThatClaim(&OpTraits::broadcasts)) {
    ForEachDType(*op, [&](const Tensor& x, const Tensor& y) {
      const Status status = Capture([&] { Result(*op, {y.Reshaped({5, 1}), x}); });
      EXPECT_EQ(status.ok(), !op->traits.partial || x.dtype() != DType::kInt32) << status;
    });
  }
}

TEST(Traits, AnOpWithVectorCodeIsARowStepThatDoesTheSame) {
  if (FindVectorLoop(VectorBinary::kAdd, DType::kFloat) == nullptr) GTEST_SKIP() << "no vector code";
  for (const char* op : {"Softplus", "Inv", "TanhGrad", "Pow"}) EXPECT_TRUE(RowStep::For(op)) << op;
  for (const char* op : {"IsNan", "Less", "LogicalAnd", "Tan", "NoSuchOp"})
    EXPECT_FALSE(RowStep::For(op)) << op;
  const Tensor x = Noise({37}, 1);
  const Tensor y = Noise({37}, 2);
  for (const Signature* op : OpsThatClaim(&OpTraits::elementwise)) {
    const std::optional<RowStep> step = RowStep::For(op->name);
    if (!step) continue;
    Tensor fused(DType::kFloat, x.shape());
    step->Apply(x, y, fused);
    EXPECT_TRUE(TensorsMatch(fused, Result(*op, {x, y}), 0)) << op->name;
  }
}

}  // namespace
}  // namespace runnel::test
