#include <cmath>
#include <limits>

#include "kernels/cast.h"
#include "ops/math/specials.h"
#include "support/dice.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

constexpr int32_t kLowest = std::numeric_limits<int32_t>::lowest();

TEST(Elementwise, Arithmetic) {
  const Tensor a = I32({5}, {7, -7, 7, -7, kLowest});
  const Tensor b = I32({5}, {2, 2, -2, -2, -1});
  const Tensor x = F32({4}, {0, kNan, 3, -1});
  const Tensor y = F32({4}, {0, 1, kNan, kInf});
  CheckOps({
      {"Div", {a, b}, {}, {I32({5}, {3, -3, -3, 3, kLowest})}},
      {"FloorDiv", {a, b}, {}, {I32({5}, {3, -4, -4, 3, kLowest})}},
      {"Mod", {a, b}, {}, {I32({5}, {1, -1, 1, -1, 0})}},
      {"FloorMod", {a, b}, {}, {I32({5}, {1, 1, -1, -1, 0})}},
      {"Pow", {I64({3}, {2, -3, 0}), I64({3}, {40, 3, 0})}, {}, {I64({3}, {int64_t{1} << 40, -27, 1})}},
      {"Pow", {x, F32({}, {3})}, {}, {F32({4}, {0, kNan, 27, -1})}},
      {"Maximum", {x, y}, {}, {F32({4}, {0, kNan, kNan, kInf})}},
      {"Minimum", {x, y}, {}, {F32({4}, {0, kNan, kNan, -1})}},
      {"DivNoNan", {x, F32({}, {0})}, {}, {F32({4}, {0, 0, 0, 0})}},
      {"Xlogy", {F32({2}, {0, 2}), F32({2}, {0, 1})}, {}, {F32({2}, {0, 0})}},
      {"LeftShift", {I32({}, {1}), I32({3}, {-1, 3, 99})}, {}, {I32({3}, {1, 8, kLowest})}},
      {"Add", {Strings({2}, {"a", "b"}), Strings({}, {"c"})}, {}, {Strings({2}, {"ac", "bc"})}},
      {"AddN", {b, b, b}, {}, {I32({5}, {6, 6, -6, -6, -3})}},
      {"Round", {F32({4}, {0.5, 1.5, 2.5, -2.5})}, {}, {F32({4}, {0, 2, 2, -2})}},
      {"Sign", {x}, {}, {F32({4}, {0, kNan, 1, -1})}},
      {"LeakyRelu", {x}, {{"alpha", 0.5F}}, {F32({4}, {0, kNan, 3, -0.5})}},
      {"ReluGrad", {F32({3}, {1, 2, 3}), F32({3}, {-1, 0, 1})}, {}, {F32({3}, {0, 0, 3})}},
      {"TanhGrad", {F32({3}, {0, 0.5, 1}), F32({3}, {2, 2, 2})}, {}, {F32({3}, {2, 1.5, 0})}},
  });
}

TEST(Elementwise, ComparisonsSelectionsAndCasts) {
  const Tensor x = F32({4}, {1, kNan, 3, -2.75});
  const Tensor square = I32({2, 2}, {1, 2, 3, 4});
  const Tensor flags = Bools({2}, {true, false});
  CheckOps({
      {"Less", {x, F32({}, {3})}, {}, {Bools({4}, {true, false, false, true})}},
      {"NotEqual", {x, x}, {}, {Bools({4}, {false, true, false, false})}},
      {"Equal", {x, F32({2}, {1, 2})}, {{"incompatible_shape_error", false}}, {Bools({}, {false})}},
      {"LogicalAnd", {flags, Bools({}, {true})}, {}, {flags}},
      {"Select", {flags, square, I32({2, 2}, {5, 6, 7, 8})}, {}, {I32({2, 2}, {1, 2, 7, 8})}},
      {"SelectV2", {flags, square, I32({}, {0})}, {}, {I32({2, 2}, {1, 0, 3, 0})}},
      {"ClipByValue", {x, F32({}, {0}), F32({}, {2})}, {}, {F32({4}, {1, kNan, 2, 0})}},
      {"Cast", {F32({2}, {2.9, -2.9})}, {{"DstT", DType::kInt32}}, {I32({2}, {2, -2})}},
      {"Cast", {F32({2}, {kNan, 0})}, {{"DstT", DType::kBool}}, {flags}},
      {"Cast", {flags}, {{"DstT", DType::kDouble}}, {F64({2}, {1, 0})}},
  });
}

TEST(Elementwise, BadArguments) {
  const Tensor two = I32({2}, {1, 0});
  const Tensor three = I32({3}, {1, 2, -3});
  CheckOpFailures({
      {"AddV2", {two, three}, {}, "Incompatible shapes: [2] vs. [3]"},
      {"ReluGrad", {two, I32({1}, {1})}, {}, "same size and shape"},
      {"AddN", {two, three}, {}, "same size and shape"},
      {"FloorDiv", {two, two}, {}, "division by zero"},
      {"Pow", {three, three}, {}, "negative integer powers"},
      {"Select", {Bools({1}, {true}), two, two}, {}, "cannot choose"},
      {"CheckNumerics",
       {F32({2}, {kInf, kNan})},
       {{"message", Str("loss")}},
       "loss : Tensor had Inf and NaN"},
      {"Sqrt", {two}, {}, "int32", Code::kUnimplemented},
      {"Cast", {Strings({}, {"1"})}, {{"DstT", DType::kFloat}}, "string to float", Code::kUnimplemented},
  });
}

// Doubles, which the interop tests compare with stock, are the reference for floats.
TEST(Elementwise, VectorFunctionsAreAccurateOverTheWholeRange) {
  std::vector<float> values = {0, kInf, -kInf, kNan, 1, -1, 88.7, 88.8};
  for (int step = -9000; step < 9000; step += 3) {
    values.push_back(std::exp2(static_cast<float>(step) / 100) * (step % 2 == 0 ? 1.0F : -1.0F));
  }
  const Tensor x = Tensor::Vector(values);
  for (const std::string op :
       {"Exp",      "Log",      "Log1p", "Sin",  "Cos",  "Tanh",  "Sigmoid", "Erf",   "Erfc", "Elu",
        "Softplus", "Softsign", "Expm1", "Atan", "Sign", "Rsqrt", "Relu6",   "Floor", "Ceil", "Round"}) {
    const Tensor actual = RunOp(op, {x})[0];
    const Tensor expected = CastTo(DType::kFloat, RunOp(op, {CastTo(DType::kDouble, x)})[0]);
    const float floor = op == "Sin" || op == "Cos" ? 2e-7F : 1e-37F;
    for (size_t i = 0; i < values.size(); ++i) {
      const float a = actual.data<float>()[i];
      const float b = expected.data<float>()[i];
      if (a == b || (std::isnan(a) && std::isnan(b))) continue;
      ASSERT_TRUE(std::isfinite(b) && std::abs(a - b) <= 1e-6F * std::abs(b) + floor)
          << op << "(" << values[i] << ") = " << a << ", not " << b;
    }
  }
}

// The element of `x` that broadcasting puts at `position` of `shape`.
float BroadcastAt(const Tensor& x, const Shape& shape, int64_t position) {
  int64_t offset = 0;
  for (int64_t back = 1, stride = 1; back <= x.rank(); ++back) {
    const int64_t size = x.dim(x.rank() - back);
    offset += position % size * stride;
    stride *= size;
    position /= shape[shape.rank() - back];
  }
  return x.data<float>()[offset];
}

TEST(Elementwise, BroadcastingAgreesWithItsDefinition) {
  Dice dice(1);
  for (uint32_t trial = 0; trial < 200; ++trial) {
    Shape shape;
    Shape sides[2];
    for (int64_t rank = dice.Between(0, 5); rank > 0 && shape.elements() < 1000; --rank) {
      shape.Append(dice.Pick({1, 2, 3, 17, 300}));
      const int64_t shrunk = dice.Between(0, 3);
      for (int side = 0; side < 2; ++side) {
        if (side != shrunk || sides[side].rank() > 0) sides[side].Append(side == shrunk ? 1 : shape.back());
      }
    }
    const Tensor a = Noise(sides[0], trial);
    const Tensor b = Noise(sides[1], trial + 1);
    Tensor difference(DType::kFloat, shape);
    for (int64_t i = 0; i < shape.elements(); ++i) {
      difference.mutable_data<float>()[i] = BroadcastAt(a, shape, i) - BroadcastAt(b, shape, i);
    }
    ASSERT_TRUE(TensorsMatch(RunOp("Sub", {a, b})[0], difference, 0)) << Cat(a, " and ", b);
    ASSERT_TRUE(
        TensorsMatch(RunOp("SelectV2", {RunOp("Less", {a, b})[0], a, b})[0], RunOp("Minimum", {a, b})[0], 0));
  }
}

}  // namespace
}  // namespace runnel::test
