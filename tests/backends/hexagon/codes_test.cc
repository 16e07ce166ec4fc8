#include <gmock/gmock.h>

#include "backends/hexagon/harness.h"
#include "backends/hexagon/quantize.h"
#include "backends/hexagon/table_builder.h"
#include "formats/npy.h"
#include "session/transfer_model.h"
#include "support/dice.h"

namespace runnel::test {
namespace {

using Edge = Tables::Edge;

Tensor Number(float value) { return F32({}, {value}); }
Tensor Sums(const Tensor& sums) { return sums.Bitcast(DType::kInt32, sums.shape()); }

// Shapes straddle the vector's 4 rows, 32 columns and 128 channels.
TEST(Codes, VectorProductsAgreeWithTheScalarOnesInEveryBit) {
  Dice dice(7);
  for (int round = 0; round < 60; ++round) {
    const auto type =
        dice.Pick<std::string>({"QuantizedConv2D", "QuantizedMatMul", "QuantizedDepthwiseConv2D"});
    const bool is_matmul = type == "QuantizedMatMul";
    const int64_t depth = dice.Pick({1, 3, 4, 33, 127, 128, 130, 260});
    const int64_t columns =
        type == "QuantizedDepthwiseConv2D" ? dice.Pick({1, 1, 2}) : dice.Pick({1, 10, 32, 33, 70});
    const Tensor x = Codes(
        {is_matmul ? 1 : dice.Between(1, 2), is_matmul ? 1 : dice.Between(3, 5), dice.Between(3, 6), depth},
        round);
    const Shape filter{is_matmul ? 1 : dice.Between(1, 3), is_matmul ? 1 : dice.Between(1, 3), depth,
                       columns};
    SCOPED_TRACE(Cat(type, " of ", x.shape(), " and ", filter));

    TableBuilder builder({{"x", x.shape(), x.dtype()}});
    std::vector<Edge> inputs{builder.Input(0), builder.Constant("w", Codes(filter, round + 100))};
    for (const float end : {dice.Pick<float>({0, -1, -3}), 2.0F, dice.Pick<float>({-1, -0.2F, 0.5F}), 1.0F})
      inputs.push_back(builder.Constant("end", Number(end)));
    if (!is_matmul) inputs.push_back(builder.ShapeOnly({1, dice.Between(1, 2), dice.Between(1, 2), 1}));
    const Edge sums = builder.Add(
        "y", type, inputs, dice.Pick<Tables::Padding>({Tables::Padding::kSame, Tables::Padding::kValid}));
    const Tables tables = std::move(builder).Finish({{"y", sums}});
    Tables reference = tables;
    ++reference.nodes.back().op;
    ASSERT_EQ(CheckedTables(reference).resolutions.back().instruction.value().kernel,
              device::Kernel::kConvolveCodes);
    ASSERT_EQ(
        CheckedTables(tables).resolutions.back().instruction.value().kernel == device::Kernel::kConvolveCodes,
        columns == 2 && depth > 1);

    const Tensor expected = Sums(RunTables(reference, "cpu", {x})[0]);
    for (const std::string& device : Devices())
      EXPECT_TRUE(TensorsMatch(Sums(RunTables(tables, device, {x})[0]), expected)) << device;
  }
}

// Each result is dequantised, and may be one step from that of the host's kernel.
TEST(Codes, TensorFlowsQuantisedOpsMeanWhatTheyDoOnTheHost) {
  GraphBuilder g;
  const std::vector<Tensor> feeds{Noise({1, 6, 6, 4}, 1)};
  const Attrs min_first{{"mode", Str("MIN_FIRST")}};
  const Attrs narrow{{"out_type", DType::kQUInt8}};
  const Attrs window{
      {"ksize", IntList({1, 2, 2, 1})}, {"strides", IntList({1, 2, 2, 1})}, {"padding", Str("VALID")}};
  const auto number = [&](float value) { return g.Constant(Number(value)); };
  const auto port = [](Endpoint first, int index) { return Endpoint{first.node, index}; };
  const auto ranged = [&](const char* op, Endpoint x, const Attrs& attrs = {}) {
    return g.Op(op, {x, port(x, 1), port(x, 2)}, attrs);
  };
  const Endpoint x = g.Op("QuantizeV2", {g.Feed(feeds[0]), number(-1), number(1)},
                          {{"T", DType::kQUInt8}, min_first.entries()[0]});
  const auto with = [&](const char* op, Endpoint a, const Shape& shape, const Attrs& attrs) {
    return g.Op(op, {a, g.Constant(Codes(shape, 2)), port(a, 1), port(a, 2), number(-0.25), number(0.5)},
                attrs);
  };
  const Endpoint convolved = with("QuantizedConv2D", x, {3, 3, 4, 5},
                                  {{"strides", IntList({1, 1, 2, 1})}, {"padding", Str("SAME")}});
  const Endpoint used = ranged("RequantizationRange", convolved);
  const Endpoint flat = g.Op("QuantizedReshape", {x, g.Constant(I32({2}, {-1, 12})), port(x, 1), port(x, 2)});
  const Endpoint other = g.Constant(Codes({1, 6, 6, 2}, 3));
  const std::vector<Endpoint> results{
      x,
      ranged("QuantizeDownAndShrinkRange", convolved, narrow),
      g.Op("Requantize", {convolved, port(convolved, 1), port(convolved, 2), used, port(used, 1)}, narrow),
      ranged("QuantizeDownAndShrinkRange", with("QuantizedMatMul", flat, {3, 12}, {{"transpose_b", true}}),
             narrow),
      ranged("QuantizeDownAndShrinkRange", with("QuantizedBiasAdd", x, {4}, {{"out_type", DType::kQInt32}}),
             narrow),
      ranged("QuantizedRelu", x),
      ranged("QuantizedRelu6", x),
      ranged("QuantizedMaxPool", x, window),
      ranged("QuantizedAvgPool", x, window),
      g.Op("QuantizedConcat",
           {g.Constant(I32({}, {3})), x, other, port(x, 1), number(0), port(x, 2), number(2)},
           {{"N", Int(2)}})};
  for (const Endpoint result : results) g.Fetch(ranged("Dequantize", result, min_first));

  const Tables tables = Lower(g);
  const std::vector<Tensor> expected = g.Run();
  for (const std::string& device : Devices()) {
    const std::vector<Tensor> actual = RunTables(tables, device, feeds);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(TensorsMatch(actual[i], Padded(expected[i]), 0.025)) << device << " " << i;
  }
}

class Digits : public ::testing::Test {
 protected:
  const std::string folder = RUNNEL_SOURCE "/examples/digits";
  const Tensor images = ReadNpy(folder + "/images.npy");
  const Tensor digits = I64({1, 1, 1, 8}, {3, 1, 4, 1, 5, 9, 2, 6});
};

TEST_F(Digits, QuantiseToAQuarterOfTheWeightsAndTheSameAnswers) {
  const ModelFile file = ReadModelFile(folder + "/model");
  ModelInterface interface = ChooseInterface(file, "", {"images"}, {"digit", "probabilities"});
  interface.inputs[0].spec.shape = PartialShape(images.shape());
  const CheckedTables floats(TransferModel(file, interface, "", RewriteConfig::Default()));
  const CheckedTables codes(Quantize(floats, {{images}}));
  std::vector<std::string> types;
  for (const Tables::Node& node : codes.tables.nodes) types.push_back(node.type);
  EXPECT_THAT(types, ::testing::IsSupersetOf({"QuantizedConv2D", "QuantizedMaxPool", "QuantizedMatMul"}));
  EXPECT_THAT(types, ::testing::Each(::testing::Not(::testing::AnyOf("Conv2D", "MatMul"))));

  const OutputError error = CompareOutputs(codes, floats, {{images}})[1];
  EXPECT_TRUE(error.relative > 0 && error.relative < 0.02) << error.relative;
  const std::vector<Tensor> on_host = RunTables(codes.tables, "cpu", {images});
  EXPECT_TRUE(TensorsMatch(on_host[0], digits));
  for (const std::string& device : Devices())
    EXPECT_TRUE(TensorsMatch(RunTables(codes.tables, device, {images})[1], on_host[1], 0));
}

// The first release wrote this file. Never write it again.
TEST_F(Digits, AStoredFileStillRuns) {
  const Tables tables = ReadGti(RUNNEL_SOURCE "/tests/backends/hexagon/digits_8bit.gti");
  for (const std::string& device : Devices())
    EXPECT_TRUE(TensorsMatch(RunTables(tables, device, {images})[0], digits));
}

TEST(Codes, QuantisingKeepsEveryFormOfAValueRight) {
  GraphBuilder g;
  const Tensor x = Noise({1, 6, 6, 3}, 1);
  const Attrs same{{"strides", IntList({1, 1, 1, 1})}, {"padding", Str("SAME")}};
  Attrs window = same;
  window.Set("ksize", IntList({1, 2, 2, 1}));
  const auto convolve = [&](const char* op, Endpoint in, const Shape& shape) {
    return g.Op(op, {in, g.Constant(Noise(shape, g.graph.size()))}, same);
  };
  const Endpoint first =
      g.Op("AddV2", {g.Constant(Noise({4}, 2)), convolve("Conv2D", g.Feed(x), {3, 3, 3, 4})});
  const Endpoint pooled = g.Op("Relu", {g.Op("AvgPool", {first}, window)});
  const Endpoint second = g.Op("Relu6", {convolve("DepthwiseConv2dNative", pooled, {3, 3, 4, 1})});
  const Endpoint dead =
      g.Op("Conv2D", {second, g.Constant(Tensor::Zeros(DType::kFloat, {1, 1, 4, 4}))}, same);
  const Endpoint residual =
      g.Op("AddV2", {g.Op("AddV2", {second, first}), convolve("Conv2D", dead, {1, 1, 4, 4})});
  for (const Endpoint value : {first, pooled, second, convolve("Conv2D", residual, {1, 1, 4, 2})})
    g.Fetch(value);
  const CheckedTables floats(Lower(g));
  for (const OutputError& error : CompareOutputs(CheckedTables(Quantize(floats, {{x}})), floats, {{x}}))
    EXPECT_TRUE(error.relative > 0 && error.relative < 0.03) << error.relative;
}

}  // namespace
}  // namespace runnel::test
