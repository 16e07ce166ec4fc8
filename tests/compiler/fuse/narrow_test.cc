// The narrow kernels against plain twins, and narrowed graphs against their float32 selves.
#include "compiler/fuse/fuse.h"
#include "compiler/fuse/random_network.h"
#include "kernels/cast.h"
#include "kernels/dnn/byte_product.h"
#include "kernels/dnn/coded_rows.h"
#include "kernels/dnn/convolution.h"
#include "kernels/dnn/narrow_weights.h"
#include "kernels/dnn/tiled_product.h"
#include "kernels/quantize.h"

namespace runnel::test {
namespace {

Tensor Bytes(DType dtype, const Shape& shape, Dice& dice) {
  Tensor bytes(dtype, shape);
  for (int64_t at = 0; at < bytes.elements(); ++at)
    static_cast<uint8_t*>(bytes.mutable_raw())[at] = dice.Between(0, 255);
  return bytes;
}

Tensor CountedFrom(int64_t zero, const Tensor& bytes) {
  Tensor values = CastTo(DType::kInt32, bytes);
  for (int32_t& value : values.mutable_span<int32_t>()) value -= static_cast<int32_t>(zero);
  return values;
}

TEST(NarrowKernels, ProductsOfBytesAreExact) {
  if (!NativePanelFormat().Has(Precision::kInt8)) GTEST_SKIP() << "no int8 instructions";
  for (uint32_t seed = 0; seed < 200; ++seed) {
    Dice dice(seed);
    ConvShape shape = {{.batch = dice.Between(1, 2)}, dice.Pick({1, 3, 4, 37}), dice.Between(1, 70)};
    for (const int axis : {1, 2}) {
      const int64_t size = dice.Between(1, 3);
      shape.window.axes[axis] = {dice.Between(3, 6),       dice.Between(1, 3), size, dice.Between(1, 2), 1,
                                 dice.Between(0, size - 1)};
    }
    const auto dtype = dice.Pick<DType>({DType::kInt8, DType::kUInt8});
    const int64_t lowest = dtype == DType::kInt8 ? -128 : 0;
    const Tensor input =
        Bytes(dtype, {shape.window.batch * shape.window.InputPixels(), shape.input_channels}, dice);
    const Tensor filter =
        Bytes(dtype, {shape.window.Taps() * shape.input_channels, shape.output_channels}, dice);
    const int64_t zeros[] = {lowest + dice.Between(0, 255), lowest + dice.Pick({0, 100, 128, 255})};
    Tensor expected(DType::kInt32, {shape.window.batch * shape.window.OutputPixels(), shape.output_channels});
    ConvolveDirectly(ConvPass::kForward, shape, CountedFrom(zeros[0], input), CountedFrom(zeros[1], filter),
                     expected);
    const std::optional<Tensor> sums =
        ByteProduct(false).Convolve(shape, {input, zeros[0]}, {filter, zeros[1]});
    ASSERT_TRUE(TensorsMatch(sums.value_or(Tensor()), expected)) << "seed " << seed;
  }
}

TEST(NarrowKernels, BFloat16ProductsEqualThoseOfTheRoundedOperands) {
  if (!NativePanelFormat().Has(Precision::kBFloat16)) GTEST_SKIP() << "no bfloat16 instructions";
  for (uint32_t seed = 0; seed < 200; ++seed) {
    Dice dice(seed);
    const int64_t m = dice.Between(1, 20);
    const int64_t k = dice.Pick({2, 30, 1100, 3000});
    const int64_t n = dice.Between(1, 70);
    const Tensor a = CastTo(DType::kBFloat16, Noise({m, k}, seed));
    const Tensor b = CastTo(DType::kBFloat16, Noise({k, n}, seed + 1));
    Tensor expected(DType::kDouble, {m, n});
    MatMul().Run({m, k, n, {k, 1}, {n, 1}, n}, CastTo(DType::kDouble, a), CastTo(DType::kDouble, b), {},
                 expected);
    Tensor actual(DType::kFloat, {m, n});
    MultiplyInTiles({.m = m,
                     .k = k / 2,
                     .n = n,
                     .a = {k / 2, 1},
                     .c_row_stride = n,
                     .arithmetic = {Precision::kBFloat16}},
                    static_cast<const float*>(a.raw()), {PackWords(b, 1, n).data<float>(), true}, {},
                    {actual.mutable_raw()});
    ASSERT_TRUE(TensorsMatch(actual, CastTo(DType::kFloat, expected), 1e-4)) << "seed " << seed;
  }
}

TEST(NarrowKernels, CodingsRoundToTheNearestAndCodesStopAtTheirEnds) {
  Tensor values = Noise({9, 37}, 1);
  values.mutable_data<float>()[5] = INFINITY;
  values.mutable_data<float>()[6] = -1e30F;
  for (const Coding& coding : {Coding{Precision::kBFloat16}, Coding{Precision::kInt8, 100, 1.0F / 128}}) {
    if (!NativePanelFormat().Has(coding.precision)) continue;
    Tensor expected = CastTo(DType::kFloat, CastTo(DType::kBFloat16, values));
    for (int64_t at = 0; coding.precision == Precision::kInt8 && at < values.elements(); ++at)
      expected.mutable_data<float>()[at] =
          std::clamp(std::rint(values.data<float>()[at] * 128), -100.0F, 155.0F) / 128;
    Tensor narrow(coding.dtype(), {9, 40});
    Tensor actual(DType::kFloat, values.shape());
    MoveRows({values.mutable_raw(), 37}, 9, 37, {}, {narrow.mutable_raw(), 40, coding});
    MoveRows({narrow.mutable_raw(), 40, coding}, 9, 37, {}, {actual.mutable_raw(), 37});
    EXPECT_TRUE(TensorsMatch(actual, expected, 0));
  }
}

PrecisionReport Narrow(GraphBuilder& g, Precision precision, bool calibrates) {
  FuseOptions options = {precision};
  if (calibrates) {
    options.calibrate = [&](Graph graph) {
      std::swap(g.graph, graph);
      g.Run();
      g.graph = std::move(graph);
    };
  }
  return FuseKernels(g.graph, g.FedShapes(), options);
}

TEST(Narrowing, NetworksStayNearTheirFloatAnswers) {
  const std::tuple<Precision, bool, double> cases[] = {
      {Precision::kBFloat16, false, 0.02}, {Precision::kInt8, false, 0.1}, {Precision::kInt8, true, 0.1}};
  for (const auto& [precision, calibrates, most_error] : cases) {
    int products = 0;
    for (uint32_t seed = 0; seed < 250; ++seed) {
      RandomNetwork narrow(seed);
      products += Narrow(narrow, precision, calibrates).narrow;
      SCOPED_TRACE(
          Cat(precision, " with seed ", seed, ": ", RandomNetwork(seed).Ops(), " became ", narrow.Ops()));
      for (const OutputError& error :
           CompareOutputs(std::array{narrow.Run()}, std::array{RandomNetwork(seed).Run()}))
        ASSERT_LT(error.largest, most_error * std::max(error.largest_value, 1.0));
    }
    EXPECT_EQ(products > 150, NativePanelFormat().Has(precision)) << products;
  }
}

TEST(Narrowing, Int8LeavesInFloatALayerWhoseInputHasAnOutlier) {
  if (!NativePanelFormat().Has(Precision::kInt8)) GTEST_SKIP() << "no int8 instructions";
  for (const float outlier : {1.0F, 1000.0F}) {
    GraphBuilder g;
    Tensor x = Noise({8, 32}, 1);
    Tensor weights = Noise({32, 16}, 2);
    for (int64_t row = 0; row < 8; ++row) x.mutable_data<float>()[row * 32] = outlier;
    std::fill_n(weights.mutable_data<float>(), 16, 0.0F);
    g.Fetch(g.Op("MatMul", {g.Feed(x), g.Constant(weights)}));
    const PrecisionReport report = Narrow(g, Precision::kInt8, true);
    EXPECT_EQ(report.narrow, outlier == 1 ? 1 : 0);
    EXPECT_EQ(report.too_lossy.size(), outlier == 1 ? 0 : 1);
  }
}

TEST(Narrowing, MixedPrecisionModelsFuseAndKeepTheirDTypes) {
  for (const DType dtype : {DType::kHalf, DType::kBFloat16}) {
    GraphBuilder graphs[2];
    for (GraphBuilder& g : graphs) {
      const auto cast = [&](Endpoint x, DType to) { return g.Op("Cast", {x}, {{"DstT", to}}); };
      const auto dense = [&](Endpoint x) {
        return g.Op("MatMul", {x, g.Constant(CastTo(dtype, Noise({32, 32}, g.graph.size())))});
      };
      const Endpoint first = cast(dense(cast(g.Feed(Noise({20, 32}, 1)), dtype)), DType::kFloat);
      g.Fetch(dense(g.Op("Tanh", {cast(g.Op("Mul", {first, g.Constant(Noise({32}, 2))}), dtype)})));
    }
    const PrecisionReport report = FuseKernels(graphs[0].graph, graphs[0].FedShapes());
    EXPECT_EQ(graphs[0].Ops(), "Cast Cast _RunnelLayers Cast");
    EXPECT_EQ(report.narrow,
              dtype == DType::kBFloat16 && NativePanelFormat().Has(Precision::kBFloat16) ? 2 : 0);
    EXPECT_TRUE(RunsAlike(graphs[0], graphs[1], dtype == DType::kHalf ? 0.005 : 0.04));
  }
}

}  // namespace
}  // namespace runnel::test
