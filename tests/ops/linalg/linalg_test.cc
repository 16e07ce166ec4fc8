#include "kernels/cast.h"
#include "kernels/dnn/matmul.h"
#include "support/dice.h"
#include "support/op_harness.h"
#include "tensor/complex.h"

namespace runnel::test {
namespace {

Attrs Equation(std::string_view text) { return {{"equation", Str(text)}}; }

TEST(MatMul, Values) {
  const Tensor a = F32({2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor b = F32({3, 2}, {1, 0, 0, 1, 2, -1});
  const Tensor ab = F32({2, 2}, {7, -1, 16, -1});
  const Tensor i = Tensor::Of<Complex64>({1, 1}, {{0, 1}});
  std::vector<OpCase> cases = {
      {"MatMul", {b, a}, {{"transpose_a", true}, {"transpose_b", true}}, {F32({2, 2}, {7, 16, -1, -1})}},
      {"MatMul", {F32({2, 0}, {}), F32({0, 1}, {})}, {}, {F32({2, 1}, {0, 0})}},
      {"MatMul", {F64({1, 0}, {}), F64({0, 1}, {})}, {}, {F64({1, 1}, {0})}},
      {"MatMul", {F32({0, 3}, {}), b}, {}, {F32({0, 2}, {})}},
      {"MatMul", {F32({1, 2}, {NAN, 1}), F32({2, 1}, {0, 1})}, {}, {F32({1, 1}, {NAN})}},
      {"MatMul", {I32({1, 1}, {1 << 30}), I32({1, 1}, {6})}, {}, {I32({1, 1}, {INT32_MIN})}},
      {"MatMul", {i, i}, {{"transpose_a", true}}, {Tensor::Of<Complex64>({1, 1}, {{-1, 0}})}},
      {"BatchMatMulV2", {i, i}, {{"adj_x", true}}, {Tensor::Of<Complex64>({1, 1}, {{1, 0}})}},
      {"BatchMatMulV2", {a.Reshaped({2, 1, 3}), b}, {}, {ab.Reshaped({2, 1, 2})}},
      {"BatchMatMulV2",
       {F32({2, 1, 1, 1}, {1, 2}), F32({2, 1, 1}, {3, 4})},
       {},
       {F32({2, 2, 1, 1}, {3, 4, 6, 8})}},
      {"BatchMatMulV2", {F32({0, 2, 3}, {}), b}, {}, {F32({0, 2, 2}, {})}},
      {"BatchMatMulV3",
       {Tensor::Of<int8_t>({1, 1}, {100}), Tensor::Of<int8_t>({1, 1}, {100})},
       {{"Tout", DType::kInt32}},
       {I32({1, 1}, {10000})}},
  };
  for (const DType dtype : {DType::kFloat, DType::kDouble, DType::kHalf, DType::kBFloat16, DType::kInt16,
                            DType::kInt64, DType::kComplex128}) {
    cases.push_back({"MatMul", {CastTo(dtype, a), CastTo(dtype, b)}, {}, {CastTo(dtype, ab)}});
  }
  CheckOps(cases);
}

TEST(Einsum, Values) {
  const Tensor square = F32({2, 2}, {1, 2, 3, 4});
  const Tensor pair = F32({2}, {5, 6});
  CheckOps({
      {"Einsum", {square}, Equation("ij->ji"), {F32({2, 2}, {1, 3, 2, 4})}},
      {"Einsum", {square}, Equation("ii->i"), {F32({2}, {1, 4})}},
      {"Einsum", {square}, Equation("ii->"), {F32({}, {5})}},
      {"Einsum", {square}, Equation("...j->..."), {F32({2}, {3, 7})}},
      {"Einsum", {pair}, Equation("i->ii"), {F32({2, 2}, {5, 0, 0, 6})}},
      {"Einsum", {pair, pair}, Equation("i,j->"), {F32({}, {121})}},
      {"Einsum", {square, pair}, Equation("ij,i->ji"), {F32({2, 2}, {5, 18, 10, 24})}},
      {"Einsum", {square, pair.Reshaped({1, 2})}, Equation("...j,...j->..."), {F32({2}, {17, 39})}},
      {"Einsum", {F32({2, 0}, {}), F32({0}, {})}, Equation("ij,j->i"), {F32({2}, {0, 0})}},
  });
}

TEST(Linalg, BadInput) {
  const Tensor a = Noise({2, 3}, 1);
  CheckOpFailures({
      {"MatMul", {a, a}, {}, "inner sizes 3 and 2"},
      {"MatMul", {a, Noise({3}, 1)}, {}, "must be matrices"},
      {"MatMul", {Bools({1, 1}, {true}), Bools({1, 1}, {true})}, {}, "bool", Code::kUnimplemented},
      {"BatchMatMul", {Noise({2, 1, 1}, 1), Noise({1, 1, 1}, 1)}, {}, "batch sizes differ"},
      {"BatchMatMulV2", {Noise({2, 1, 1}, 1), Noise({3, 1, 1}, 1)}, {}, "do not broadcast"},
      {"BatchMatMulV2", {a, Noise({3}, 1)}, {}, "at least 2 axes"},
      {"Einsum", {a}, Equation("ij"), "exactly one '->'"},
      {"Einsum", {a}, Equation("ij,j->i"), "1 or 2 inputs"},
      {"Einsum", {a}, Equation("ij->k"), "is in no input"},
      {"Einsum", {a}, Equation("i..j->i"), "one '...'"},
      {"Einsum", {a}, Equation("ijk->i"), "rank does not fit"},
      {"Einsum", {a}, Equation("...j->j"), "needs a '...'"},
      {"Einsum", {a, a}, Equation("ij,jk->ik"), "ties it to an axis of size 3"},
  });
}

// Einsum by its definition: one loop over every combination of the labels.
Tensor SlowEinsum(const std::vector<std::string>& labels, const int64_t* sizes, const Tensor& a,
                  const Tensor& b, const Shape& shape) {
  std::string used = labels[0] + labels[1];
  std::sort(used.begin(), used.end());
  used.erase(std::unique(used.begin(), used.end()), used.end());
  int64_t turns = 1;
  for (const char label : used) turns *= sizes[label - 'a'];
  Tensor result = Tensor::Zeros(DType::kFloat, shape);
  for (int64_t turn = 0; turn < turns; ++turn) {
    int64_t position[26] = {};
    int64_t rest = turn;
    for (const char label : used) {
      position[label - 'a'] = rest % sizes[label - 'a'];
      rest /= sizes[label - 'a'];
    }
    int64_t at[3] = {};
    for (int i = 0; i < 3; ++i) {
      for (const char label : labels[i]) at[i] = at[i] * sizes[label - 'a'] + position[label - 'a'];
    }
    result.mutable_data<float>()[at[2]] += a.data<float>()[at[0]] * b.data<float>()[at[1]];
  }
  return result;
}

TEST(Einsum, RandomEquationsMatchTheDefinition) {
  Dice dice(1);
  for (int round = 0; round < 500; ++round) {
    int64_t sizes[5];
    for (int64_t& size : sizes) size = dice.Between(1, 4);
    std::vector<std::string> labels(3);
    std::vector<Shape> shapes(3);
    for (int i = 0; i < 3; ++i) {
      const std::string pool = i < 2 ? "abcde" : labels[0] + labels[1];
      for (int64_t count = pool.empty() ? 0 : dice.Between(0, 4); count > 0; --count) {
        const char label = pool[dice.Between(0, std::ssize(pool) - 1)];
        if (labels[i].find(label) != std::string::npos && !dice.OneIn(4)) continue;
        labels[i] += label;
        shapes[i].Append(sizes[label - 'a']);
      }
    }
    const std::string equation = labels[0] + "," + labels[1] + "->" + labels[2];
    const Tensor a = Noise(shapes[0], round);
    const Tensor b = Noise(shapes[1], round + 1);
    ASSERT_TRUE(TensorsMatch(RunOp("Einsum", {a, b}, Equation(equation))[0],
                             SlowEinsum(labels, sizes, a, b, shapes[2]), 1e-4))
        << equation << " of " << ToString(a) << " and " << ToString(b);
  }
}

// The sizes reach every tile, ragged panels, thin products, blocks and splits in depth, and threads. Doubles
// take another path altogether. The second run packs the weights and the third uses that copy, with the same
// bits.
TEST(MatMul, EveryFloatPathMatchesDouble) {
  Dice dice(2);
  for (int round = 0; round < 400; ++round) {
    const int64_t m = dice.Pick({1, dice.Between(2, 14), dice.Between(15, 99), dice.Between(100, 500)});
    const int64_t n = dice.Pick({1, 64, dice.Between(2, 70), dice.Between(70, round % 8 == 1 ? 700 : 200)});
    const int64_t deep = m * n < 2000 ? dice.Between(4000, 20000) : dice.Between(513, 1800);
    const int64_t k = dice.Pick({dice.Between(1, 9), dice.Between(10, 80), round % 2 == 0 ? deep : 33});
    const MatMulShape shape = {
        m, k, n, MatrixStrides::Dense(m, k, dice.OneIn(2)), MatrixStrides::Dense(k, n, dice.OneIn(2)), n};
    const Tensor a = Noise({m * k}, round);
    const Tensor b = Noise({k * n}, round + 1);
    const Tensor bias = Noise({n}, round + 2);
    const Tensor residual = Noise({m, n}, round + 3);
    const Tensor scale = Noise({n}, round + 4);
    Tensor wanted(DType::kDouble, {m, n});
    MatMul().Run(shape, CastTo(DType::kDouble, a), CastTo(DType::kDouble, b), {}, wanted);
    double* sums = wanted.mutable_data<double>();
    for (int64_t i = 0; i < m * n; ++i) {
      sums[i] = std::clamp(
          sums[i] * scale.data<float>()[i % n] + bias.data<float>()[i % n] + residual.data<float>()[i], 0.0,
          6.0);
    }

    const MatMul matmul;
    Tensor first;
    for (int run = 0; run < 3; ++run) {
      SCOPED_TRACE(Cat(m, "x", k, "x", n, ", run ", run));
      Tensor c = residual.Clone();
      const float* addend = (dice.OneIn(2) ? c : residual).data<float>();
      matmul.Run(shape, a, b, {scale.data<float>(), bias.data<float>(), addend, {Activation::kRelu6}}, c);
      if (run == 0) first = c;
      ASSERT_TRUE(run == 0 ? TensorsMatch(c, CastTo(DType::kFloat, wanted), 1e-4)
                           : TensorsMatch(c, first, 0));
    }
  }
}

TEST(MatMul, LongSumsKeepTheirDigits) {
  constexpr int64_t kDepth = 1 << 20;
  for (const DType dtype : {DType::kFloat, DType::kComplex64}) {
    for (const auto& [m, n] : {std::pair(1, 1), {3, 1}, {1, 3}, {5, 5}}) {
      for (const int transposed : {0, 1, 2, 3}) {
        if (dtype != DType::kFloat && (transposed != 0 || m > 1)) continue;
        const auto filled = [&](int64_t rows, int64_t columns, bool is_transposed, float value) {
          Tensor matrix(DType::kFloat, is_transposed ? Shape{columns, rows} : Shape{rows, columns});
          std::ranges::fill(matrix.mutable_span<float>(), value);
          return CastTo(dtype, matrix);
        };
        const bool flips_a = (transposed & 1) != 0;
        const bool flips_b = (transposed & 2) != 0;
        const Tensor c = RunOp("MatMul", {filled(m, kDepth, flips_a, 0.1F), filled(kDepth, n, flips_b, 1)},
                               {{"transpose_a", flips_a}, {"transpose_b", flips_b}})[0];
        // One running sum is off by a hundredth.
        EXPECT_TRUE(TensorsMatch(c, filled(m, n, false, 0.1F * kDepth), 1e-5))
            << m << "x" << n << ", " << transposed;
      }
    }
  }
}

TEST(WeightCache, PacksOnlyWeightsThatStayAndDropsThemWhenTheyChange) {
  WeightCache cache(false);
  Tensor weights = F32({5}, {1, 2, 3, 4, 5});
  int packings = 0;
  const auto find = [&] {
    return cache.Find(weights, {}, [&] {
      ++packings;
      return weights.Clone();
    });
  };
  for (int step = 0; step < 3; ++step) {
    EXPECT_FALSE(find().has_value());
    weights.mutable_raw();
  }
  EXPECT_EQ(packings, 0);
  for (const float value : {7.0F, 8.0F}) {
    weights.mutable_data<float>()[0] = value;
    EXPECT_FALSE(find().has_value());
    EXPECT_TRUE(TensorsMatch(find(), weights));
    EXPECT_TRUE(TensorsMatch(find(), weights));
  }
  EXPECT_EQ(packings, 2);
}

}  // namespace
}  // namespace runnel::test
