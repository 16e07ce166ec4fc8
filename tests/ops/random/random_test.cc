#include <algorithm>
#include <cmath>

#include "kernels/philox.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

Tensor Draw(const std::string& op, int32_t count, int64_t seed) {
  return RunOp(op, {I32({1}, {count})}, {{"dtype", DType::kFloat}, {"seed", Int(seed)}})[0];
}

// The vectors are those published with Random123.
TEST(Random, PhiloxGivesTheKnownAnswers) {
  using Block = std::array<uint32_t, 4>;
  constexpr uint64_t kOnes = ~uint64_t{0};
  const Block of_zeros = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
  const Block of_ones = {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd};
  Block block;
  Philox{kOnes, kOnes, kOnes}.Generate(1, block.data());
  EXPECT_EQ(block, of_ones);
  Philox{0, kOnes, kOnes}.After(1).Generate(1, block.data());
  EXPECT_EQ(block, of_zeros);
}

TEST(Random, DistributionsHaveTheirMomentsAndRanges) {
  const struct {
    std::string op;
    double mean, mean_square, low, high;
  } cases[] = {{"RandomUniform", 0.5, 1.0 / 3, 0, 1},
               {"RandomStandardNormal", 0, 1, -6, 6},
               {"TruncatedNormal", 0, 0.7737, -2, 2}};
  for (const auto& each : cases) {
    const Tensor values = Draw(each.op, 100'001, 5);
    double sum = 0;
    double squares = 0;
    for (const double value : values.span<float>()) {
      ASSERT_TRUE(value >= each.low && value < each.high) << each.op << " gave " << value;
      sum += value;
      squares += value * value;
    }
    EXPECT_NEAR(sum / 100'001, each.mean, 0.015) << each.op;
    EXPECT_NEAR(squares / 100'001, each.mean_square, 0.015) << each.op;
    // A short draw runs on one thread, and the long one on several.
    EXPECT_TRUE(TensorsMatch(Draw(each.op, 301, 5), values.View(0, {301}), 0)) << each.op;
    EXPECT_FALSE(TensorsMatch(Draw(each.op, 8, 0), Draw(each.op, 8, 0))) << each.op;
  }
}

TEST(Random, ShufflePermutes) {
  const Tensor x = Noise({50}, 1);
  const Tensor y = RunOp("RandomShuffle", {x}, {{"seed", Int(1)}})[0];
  EXPECT_FALSE(TensorsMatch(y, x));
  EXPECT_TRUE(std::is_permutation(x.span<float>().begin(), x.span<float>().end(), y.data<float>()));
}

TEST(Random, RejectionSamplersHaveTheirMeans) {
  const Tensor shape = I32({1}, {20'000});
  const Tensor seed = I32({2}, {1, 2});
  const auto real = [](double value) { return F64({}, {value}); };
  const struct {
    std::string op;
    std::vector<Tensor> inputs;
    double mean;
  } cases[] = {
      {"StatelessRandomGammaV2", {shape, seed, real(0.5)}, 0.5},
      {"StatelessRandomPoisson", {shape, seed, real(3)}, 3},
      {"StatelessRandomPoisson", {shape, seed, real(30)}, 30},
      {"StatelessRandomBinomial", {shape, seed, real(8), real(0.75)}, 6},
      {"StatelessRandomBinomial", {shape, seed, real(200), real(0.25)}, 50},
      {"StatelessParameterizedTruncatedNormal", {shape, seed, real(0), real(1), real(2), real(99)}, 2.3732}};
  for (const auto& each : cases) {
    const Tensor values = RunOp(each.op, each.inputs, {{"dtype", DType::kDouble}})[0];
    double sum = 0;
    for (const double value : values.span<double>()) sum += value;
    EXPECT_NEAR(sum / 20'000 / each.mean, 1, 0.02) << each.op;
  }
}

TEST(Random, UnseededIntegersDiffer) {
  const auto draw = [] { return RunOp("NonDeterministicInts", {I64({1}, {3})})[0]; };
  EXPECT_FALSE(TensorsMatch(draw(), draw()));
}

TEST(Random, ImpossibleDrawsEnd) {
  CheckOpFailures({
      {"RandomPoissonV2", {I32({1}, {1}), F32({}, {1e12})}, {{"dtype", DType::kInt32}}, "wider dtype"},
      {"RandomPoissonV2", {I32({1}, {1}), F32({}, {NAN})}, {}, "NaN"},
      {"FixedUnigramCandidateSampler",
       {I64({1, 1}, {0})},
       {{"num_true", Int(1)},
        {"num_sampled", Int(2)},
        {"unique", true},
        {"range_max", Int(2)},
        {"unigrams", AttrList{.floats = {1, 0}}}},
       "range is too small"},
  });
}

TEST(Random, CertainOutcomesAndBadArguments) {
  const Tensor three = I32({}, {3});
  const Tensor shape = I32({1}, {2});
  const Tensor key = Tensor::Vector<uint64_t>({1});
  const Tensor counter = Tensor::Vector<uint64_t>({1, 2});
  CheckOps({
      {"RandomUniformInt", {shape, three, I32({}, {4})}, {}, {I32({2}, {3, 3})}},
      {"Multinomial", {F32({1, 3}, {-HUGE_VALF, 0, -999}), three}, {}, {I64({1, 3}, {1, 1, 1})}},
  });
  CheckOpFailures({
      {"RandomUniformInt", {shape, three, three}, {}, "minval < maxval"},
      {"Multinomial", {F32({1, 0}, {}), three}, {}, "num_classes"},
      {"StatelessRandomUniform", {shape, shape}, {}, "seed must have shape [2]"},
      {"StatelessRandomUniformV2", {shape, key, key, three}, {}, "at least 2 elements"},
      {"StatelessRandomUniformV2", {shape, key, counter, I32({}, {2})}, {}, "philox", Code::kUnimplemented},
  });
}

}  // namespace
}  // namespace runnel::test
