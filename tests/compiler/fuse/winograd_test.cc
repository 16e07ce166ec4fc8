#include "kernels/dnn/winograd.h"

#include <cmath>
#include <functional>
#include <numeric>

#include "compiler/fuse/fuse.h"
#include "kernels/dnn/convolution.h"
#include "kernels/dnn/winograd_guard.h"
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
    const ConvShape shape{{dice.Between(1, 3), {WindowAxis(), axis(), axis()}},
                          dice.Pick({1, 16, 21, seed % 8 < 2 ? 520 : 100}),
                          dice.Pick({3, 32, 70})};
    const Window& window = shape.window;
    const Tensor input = Noise({window.batch, window.InputPixels(), shape.input_channels}, seed);
    const Tensor filter = Noise({9, shape.input_channels, shape.output_channels}, seed + 1);
    const Tensor bias = Noise({shape.output_channels}, seed + 2);
    Tensor direct = Noise({window.batch, window.OutputPixels(), shape.output_channels}, seed + 3);
    Tensor tiled = direct.Clone();
    const bool has_tail = dice.OneIn(2);
    const auto epilogue = [&](const Tensor& residual) {
      return has_tail ? Epilogue{bias.data<float>(),
                                 bias.data<float>(),
                                 residual.data<float>(),
                                 {Activation::kRelu}}
                      : Epilogue();
    };
    Convolution().Forward(shape, input, filter, epilogue(direct), direct);
    const int size = seed % 2 == 0 ? 2 : 4;
    const Winograd winograd(shape, size);
    std::vector<int64_t> tiles(window.batch * CeilDiv(window.axes[1].output, size) *
                               CeilDiv(window.axes[2].output, size));
    std::iota(tiles.begin(), tiles.end(), 0);
    winograd.Convolve(input.data<float>(), winograd.Transform(filter), tiles, epilogue(tiled),
                      tiled.mutable_data<float>());
    ASSERT_TRUE(TensorsMatch(tiled, direct, 3e-4)) << "seed " << seed;
  }
}

ConvShape Square(int64_t side, int64_t channels) {
  return {{1, {WindowAxis(), Axis(side, 1, 1), Axis(side, 1, 1)}}, channels, channels};
}

TEST(Winograd, IsChosenByTheShape) {
  if (NativePanelFormat().lanes == 1) GTEST_SKIP() << "no vector instructions";
  const std::vector<std::array<int64_t, 3>> cases = {{56, 64, 4}, {28, 128, 4}, {14, 256, 4}, {14, 384, 2},
                                                     {7, 512, 0}, {8, 32, 0},   {512, 3, 0}};
  for (const auto& [side, channels, size] : cases)
    EXPECT_EQ(Winograd::TileSizeFor(Square(side, channels)), size) << side;
}

// Noise has short numbers among its small ones, which a trained filter has not.
Tensor TrainedFilter(int64_t channels) {
  Tensor filter = Noise({3, 3, channels, channels}, 2);
  for (float& weight : filter.mutable_span<float>()) weight *= 0.37F;
  return filter;
}

Tensor Convolved(const ConvShape& shape, const Tensor& input, const Tensor& filter, bool allows_winograd) {
  Tensor output(DType::kFloat, input.shape());
  Convolution({.allows_any_algorithm = allows_winograd}).Forward(shape, input, filter, {}, output);
  return output;
}

TEST(Winograd, TakesAllOfAnOrdinaryImage) {
  const ConvShape shape = Square(40, 32);
  const Tensor weights = ChannelWeightsIfTrained(shape, TrainedFilter(32));
  ASSERT_EQ(weights.elements(), 32);
  Tensor image = Noise({1, 40, 40, 32}, 1);
  for (float& value : image.mutable_span<float>()) value = std::max(value, 0.0F);
  EXPECT_TRUE(DivideTiles(shape, 4, image.data<float>(), weights.data<float>()).direct_pixels.empty());
}

TEST(Winograd, LeavesSumsThatMayBeExactToTheDirectPath) {
  using Change = std::function<float(float value, int64_t index)>;
  const Change keep = [](float value, int64_t) { return value; };
  const Change whole = [](float value, int64_t) { return std::round(8 * value); };
  const std::vector<std::tuple<std::string, Change, Change>> cases = {
      {"whole numbers", whole, whole},
      {"a mean", [](float value, int64_t) { return value > 0 ? 1.0F : 0.0F; },
       [](float, int64_t) { return 1.0F / 9; }},
      {"a shift", keep,
       [](float value, int64_t index) { return index < 32 * 32 && index % 33 == 0 ? value : 0; }},
      {"a sparse mask", [](float value, int64_t) { return value > 0.99F ? 1.0F : 0.0F; }, keep},
      {"a flat image", [](float, int64_t index) { return 0.1F * static_cast<float>(index % 32); }, keep},
      {"a weight that is no number", keep,
       [](float value, int64_t index) { return index == 5000 ? NAN : value; }},
  };
  const ConvShape shape = Square(40, 32);
  for (const auto& [name, change_input, change_filter] : cases) {
    Tensor input = Noise({1, 40, 40, 32}, 1);
    Tensor filter = TrainedFilter(32);
    for (int64_t i = 0; i < input.elements(); ++i)
      input.mutable_data<float>()[i] = change_input(input.data<float>()[i], i);
    for (int64_t i = 0; i < filter.elements(); ++i)
      filter.mutable_data<float>()[i] = change_filter(filter.data<float>()[i], i);
    EXPECT_TRUE(
        TensorsMatch(Convolved(shape, input, filter, true), Convolved(shape, input, filter, false), 0))
        << name;
  }
}

TEST(Winograd, KeepsAnOutlierInTheWindowsThatHoldIt) {
  const ConvShape shape = Square(40, 32);
  const Tensor filter = TrainedFilter(32);
  for (const float odd : {NAN, INFINITY, -1e9F, -9999.0F, 300.0F, 50.0F}) {
    for (const int64_t pixel : {0, 21 * 40 + 21, 39 * 40 + 7}) {
      Tensor input = Noise({1, 40, 40, 32}, 1);
      input.mutable_data<float>()[pixel * 32 + 5] = odd;
      EXPECT_TRUE(
          TensorsMatch(Convolved(shape, input, filter, true), Convolved(shape, input, filter, false), 5e-5))
          << odd << " at " << pixel;
    }
  }
}

TEST(FusedScale, ScalesAnExactSumAsTheSeparateOpsWould) {
  Tensor mask = Noise({64, 9}, 1);
  for (float& value : mask.mutable_span<float>()) value = value > -0.7F ? 1 : 0;
  const std::vector<std::vector<std::pair<std::string, float>>> cases = {{{"Mul", 1.0F / 9}},
                                                                         {{"Mul", 0.1F}, {"AddV2", -0.7F}},
                                                                         {{"AddV2", 1}, {"Mul", 0.1F}},
                                                                         {{"Mul", 0.1F}, {"Mul", 0.7F}}};
  for (const auto& maps : cases) {
    GraphBuilder graphs[2];
    for (GraphBuilder& g : graphs) {
      Endpoint value =
          g.Op("MatMul", {g.Feed(mask), g.Constant(Tensor::Of({9, 2}, std::vector<float>(18, 1)))});
      for (const auto& [op, constant] : maps) value = g.Op(op, {value, g.Constant(Tensor::Scalar(constant))});
      g.Fetch(value);
    }
    FuseKernels(graphs[0].graph);
    EXPECT_TRUE(RunsAlike(graphs[0], graphs[1], 0)) << maps[0].first << maps.size();
  }
}

}  // namespace
}  // namespace runnel::test
