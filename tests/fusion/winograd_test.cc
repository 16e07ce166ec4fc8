#include "compute/dnn/winograd.h"

#include <cmath>

#include "compute/dnn/algorithm_choice.h"
#include "compute/dnn/convolution.h"
#include "rewrite/fuse.h"
#include "support/dice.h"
#include "support/graph_builder.h"

namespace runnel::test {
namespace {

WindowAxis Axis(int64_t input, int64_t before, int64_t after) {
  return {.input = input, .output = input + before + after - 2, .size = 3, .padding = before};
}

TEST(Winograd, EqualsTheDirectSum) {
  for (uint32_t seed = 0; seed < 120; ++seed) {
    Dice dice(seed);
    const auto axis = [&] { return Axis(dice.Between(3, 19), dice.Between(0, 2), dice.Between(0, 2)); };
    const ConvShape shape{
        {dice.Between(1, 3), {WindowAxis(), axis(), axis()}}, dice.Pick({1, 16, 21}), dice.Pick({3, 32, 70})};
    const Window& window = shape.window;
    const Tensor input = Noise({window.batch, window.InputPixels(), shape.input_channels}, seed);
    const Tensor filter = Noise({9, shape.input_channels, shape.output_channels}, seed + 1);
    const Tensor bias = Noise({shape.output_channels}, seed + 2);
    Tensor direct = Noise({window.batch, window.OutputPixels(), shape.output_channels}, seed + 3);
    Tensor tiled = direct.Clone();
    const bool has_tail = dice.OneIn(2);
    const auto epilogue = [&](const Tensor& residual) {
      return has_tail ? Epilogue{bias.data<float>(), residual.data<float>(), {Activation::kRelu}}
                      : Epilogue();
    };
    Convolution().Forward(shape, input, filter, epilogue(direct), direct);
    const Winograd winograd(shape, seed % 2 == 0 ? 2 : 4);
    winograd.Convolve(input.data<float>(), winograd.Transform(filter), epilogue(tiled),
                      tiled.mutable_data<float>());
    ASSERT_TRUE(TensorsMatch(tiled, direct, 1e-4)) << "seed " << seed;
  }
}

TEST(Winograd, IsChosenOnlyIfClearlyFasterAndThenKept) {
  if (NativePanelFormat().lanes == 1) GTEST_SKIP() << "no vector instructions";
  const auto choose = [](int64_t channels, std::array<double, 3> ms) {
    return ChooseTileSize({{1, {WindowAxis(), Axis(64, 1, 1), Axis(64, 1, 1)}}, channels, 32},
                          [&](int size) { return 1e6 * ms[size / 2]; });
  };
  EXPECT_EQ(choose(33, {9, 5, 3}), 4);
  EXPECT_EQ(choose(34, {9, 5, 4.9}), 2);
  EXPECT_EQ(choose(35, {9, 8.9, 8.8}), 0);
  EXPECT_EQ(choose(35, {9, 5, 3}), 0);
}

TEST(Winograd, DoesNotSpreadNaNOrInfinity) {
  const ConvShape shape{{1, {WindowAxis(), Axis(40, 1, 1), Axis(40, 1, 1)}}, 31, 31};
  ChooseTileSize(shape, [](int size) { return 1e9 / (1 + size); });
  for (const float odd : {NAN, INFINITY, 0.5F}) {
    for (const int operand : {0, 1}) {
      Tensor operands[] = {Noise({1, 40, 40, 31}, 1), Noise({3, 3, 31, 31}, 2)};
      operands[operand].mutable_data<float>()[5000] = odd;
      GraphBuilder graphs[2];
      for (GraphBuilder& g : graphs) {
        g.Fetch(g.Op("Conv2D", {g.Feed(operands[0]), g.Feed(operands[1])},
                     {{"strides", IntList({1, 1, 1, 1})}, {"padding", Str("SAME")}}));
      }
      FuseKernels(graphs[0].graph);
      EXPECT_TRUE(RunsAlike(graphs[0], graphs[1], 1e-4)) << odd << " in input " << operand;
    }
  }
}

}  // namespace
}  // namespace runnel::test
