#include "compiler/expand_fused.h"

#include "support/graph_builder.h"

namespace runnel::test {
namespace {

std::vector<Tensor> RunExpanded(const std::string& op, const std::vector<Tensor>& inputs, const Attrs& attrs,
                                size_t outputs) {
  GraphBuilder g;
  std::vector<Endpoint> feeds;
  feeds.reserve(inputs.size());
  for (const Tensor& input : inputs) feeds.push_back(g.Feed(input));
  Node* node = g.Op(op, feeds, attrs).node;
  for (int port = 0; port < outputs; ++port) g.Fetch({node, port});
  ExpandFusedOps(g.graph);
  return g.Run();
}

Attrs Steps(std::initializer_list<std::string_view> steps, int64_t arguments, Attrs attrs = {}) {
  attrs.Set("fused_ops", StringList(steps));
  attrs.Set("num_args", Int(arguments));
  return attrs;
}

TEST(ExpandFusedOps, Values) {
  const Tensor x = F32({2, 1}, {-1, 2});
  const Tensor image = x.Reshaped({1, 1, 2, 1});
  const Tensor unit = F32({1, 1}, {1});
  const Tensor filter = F32({1, 1, 1, 1}, {2});
  const auto one = [](float value) { return F32({1}, {value}); };
  const auto column = [](float a, float b) { return F32({2, 1}, {a, b}); };
  const auto pixels = [](float a, float b) { return F32({1, 1, 2, 1}, {a, b}); };
  const Attrs window = {{"strides", IntList({1, 1, 1, 1})}, {"padding", Str("SAME")}, {"epsilon", 1.0F}};
  const std::vector<OpCase> cases = {
      {"_FusedMatMul",
       {x, unit, one(-1)},
       Steps({"BiasAdd", "LeakyRelu"}, 1, {{"leakyrelu_alpha", 0.5F}}),
       {column(-1, 1)}},
      {"_FusedMatMul", {x, unit, one(1), x}, Steps({"BiasAdd", "Add"}, 2), {column(-1, 5)}},
      {"_FusedMatMul", {x, unit, one(0)}, Steps({"BiasAdd", "GeluExact"}, 1), {column(-0.158655, 1.9545)}},
      {"_FusedMatMul",
       {x, unit, one(0)},
       Steps({"BiasAdd", "GeluApproximate"}, 1),
       {column(-0.158808, 1.954598)}},
      {"_MklFusedBatchMatMulV2", {x, unit, one(3), x}, Steps({"Mul", "Add"}, 2), {column(-4, 8)}},
      {"_FusedConv2D",
       {image, filter, one(4), one(1), one(2), one(3)},
       Steps({"FusedBatchNorm", "Relu"}, 4, window),
       {pixels(0, 5)}},
      {"_FusedConv2D",
       {image, filter, one(0)},
       Steps({"BiasAdd", "_FusedHardSwish"}, 1, window),
       {pixels(-1.0F / 3, 4)}},
      {"_FusedDepthwiseConv2dNative",
       {image, filter, one(3)},
       Steps({"BiasAdd", "Relu6"}, 1, window),
       {pixels(1, 6)}},
      {"_FusedConv3D",
       {F32({1, 1, 1, 1, 1}, {3}), F32({1, 1, 1, 1, 1}, {2}), F32({1, 1, 1}, {1})},
       Steps({"BiasAdd"}, 1,
             {{"strides", IntList({1, 1, 1, 1, 1})},
              {"padding", Str("VALID")},
              {"padding_list", IntList({0, 0, 0, 0, 1, 0, 0, 0, 0, 0})}}),
       {F32({1, 1, 2, 1, 1}, {1, 7})}},
      {"_FusedBatchNormEx",
       {image, one(4), one(1), one(2), one(3), image},
       {{"U", DType::kFloat},
        {"epsilon", 1.0F},
        {"is_training", false},
        {"num_side_inputs", Int(1)},
        {"activation_mode", Str("Relu")}},
       {pixels(0, 3), one(2), one(3)}},
      {"_MklLayerNorm",
       {F32({1, 2}, {1, 5}), F32({2}, {2, 3}), F32({2}, {0, 1})},
       {{"epsilon", 0.0F}},
       {F32({1, 2}, {-2, 4})}},
      {"_MklFusedInstanceNorm",
       {F32({1, 2, 1, 2}, {1, 5, 8, 2}), F32({2}, {2, 3}), F32({2}, {0, 1})},
       {{"epsilon", 0.0F}, {"reduction_axes", IntList({2, 3})}, {"fused_ops", StringList({"Relu"})}},
       {F32({1, 2, 1, 2}, {0, 2, 4, 0})}},
      {"_MklSwish", {x}, {}, {column(-0.268941, 1.761594)}},
      {"_MklFusedMish", {x}, {}, {column(-0.303401, 1.943959)}},
      {"_UnaryOpsComposition",
       {x},
       {{"op_names", StringList({"Neg", "Relu", "Exp"})}},
       {column(2.718282, 1)}},
  };
  for (const OpCase& c : cases) {
    const std::vector<Tensor> results = RunExpanded(c.op, c.inputs, c.attrs, c.expected.size());
    for (size_t i = 0; i < results.size(); ++i) EXPECT_TRUE(TensorsMatch(results[i], c.expected[i])) << c.op;
  }
}

TEST(ExpandFusedOps, BadNodesAreNamed) {
  const Tensor x = F32({1, 1}, {1});
  const std::vector<OpFailure> cases = {
      {"_FusedMatMul",
       {x, x},
       Steps({"Wobble"}, 0),
       "(op _FusedMatMul): the fused step 'Wobble'",
       Code::kUnimplemented},
      {"_FusedMatMul", {x, x}, Steps({"BiasAdd"}, 0), "too few"},
      {"_FusedMatMul", {x, x, x}, Steps({"Relu"}, 1), "more inputs"},
      {"_UnaryOpsComposition", {x}, {{"op_names", StringList({"Exit"})}}, "no unary op"},
  };
  for (const OpFailure& c : cases) {
    EXPECT_TRUE(Fails([&] { RunExpanded(c.op, c.inputs, c.attrs, 1); }, c.code, c.phrase));
  }
}

}  // namespace
}  // namespace runnel::test
