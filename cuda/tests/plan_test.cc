#include <algorithm>

#include "cuda/plan/arena.h"
#include "cuda/plan/passes.h"
#include "cuda/tests/cases.h"
#include "cuda/tests/twin.h"

namespace runnel::cuda::test {
namespace {

Net Optimized(Net net, Precision precision) {
  Optimize(net, {precision, true});
  return net;
}

testing::AssertionResult KeepsAnswers(const Case& example, Precision precision) {
  const Outputs got = LoadTwin(Optimized(example.net, precision))->Run(example.Pointers(), nullptr);
  return Agree(example, got, Expected(example), precision);
}

TEST(Plan, KeepsTheAnswersOfEachCase) {
  for (const Case& example : AllCases()) {
    EXPECT_TRUE(KeepsAnswers(example, Precision::kFloat));
    EXPECT_TRUE(!example.uses_libraries || KeepsAnswers(example, Precision::kHalf)) << example.name;
  }
}

TEST(Plan, KeepsTheAnswersOfDrawnNets) {
  for (uint32_t seed = 0; seed < 1000; ++seed) EXPECT_TRUE(KeepsAnswers(DrawnCase(seed), Precision::kFloat));
}

TEST(Plan, Fuses) {
  for (const Case& example : AllCases()) {
    if (example.steps == 0) continue;
    const Net net = Optimized(example.net, Precision::kFloat);
    const std::vector<bool> is_fixed = FindFixedBuffers(net);
    const auto changes = [&](const Step& step) { return !is_fixed[WritesOf(step.work)[0]]; };
    EXPECT_EQ(std::ranges::count_if(net.steps, changes), example.steps) << example.name;
  }
}

TEST(Plan, FindsAttentionOnlyInHalf) {
  for (const Precision precision : {Precision::kFloat, Precision::kHalf}) {
    int64_t found = 0;
    for (const Case& example : AllCases())
      found += std::ranges::count(Optimized(example.net, precision).steps, "Attention", &Step::op);
    EXPECT_EQ(found, precision == Precision::kHalf ? 2 : 0);
  }
}

TEST(Plan, AChainNeedsRoomForItsInputAndTwoLinks) {
  Case chain("chain");
  View x = chain.Input({64, 64});
  for (int link = 0; link < 10; ++link) x = chain.Multiply(x, chain.Weight({64, 64}));
  EXPECT_EQ(Arena(chain.Output(x).net).bytes, 3 * 64 * 64 * 4);
}

}  // namespace
}  // namespace runnel::cuda::test
