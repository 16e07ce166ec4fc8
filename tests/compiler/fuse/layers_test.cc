#include <hwy/targets.h>

#include <cstdlib>

#include "base/scheduler.h"
#include "compiler/fuse/fuse.h"
#include "compiler/fuse/random_network.h"
#include "kernels/elementwise.h"

namespace runnel::test {
namespace {

// The kernels are chosen once for a process, so ctest starts another for the older ones.
class OlderProcessor : public ::testing::Environment {
  void SetUp() override {
    if (std::getenv("RUNNEL_TEST_WITHOUT_AVX512") != nullptr) hwy::DisableTargets(HWY_AVX3 | HWY_AVX3_DL);
  }
};
const auto* const kOlderProcessor = ::testing::AddGlobalTestEnvironment(new OlderProcessor);

class Layers : public ::testing::Test {
  void SetUp() override {
    if (FindVectorLoop(VectorBinary::kAdd, DType::kFloat) == nullptr)
      GTEST_SKIP() << "no vector instructions";
  }
  void TearDown() override { SetThreadCount(0); }
};

TEST_F(Layers, ChainsEqualTheirLayers) {
  int chained = 0;
  for (uint32_t seed = 0; seed < 700; ++seed) {
    RandomNetwork plain(seed);
    RandomNetwork fused(seed);
    FuseKernels(fused.graph, seed % 2 == 0 ? fused.FedShapes() : fused.OpenShapes());
    SCOPED_TRACE(Cat("seed ", seed, ": ", plain.Ops(), " became ", fused.Ops()));
    chained += fused.Ops().find("_RunnelLayers") != std::string::npos ? 1 : 0;
    ASSERT_TRUE(RunsAlike(fused, plain, 1e-4));
  }
  EXPECT_GT(chained, 350);
}

TEST_F(Layers, GiveTheSameBitsOnAnyNumberOfThreads) {
  for (uint32_t seed = 1000; seed < 1150; ++seed) {
    std::vector<Tensor> on_one;
    for (const int threads : {1, 2, 7}) {
      SetThreadCount(threads);
      RandomNetwork g(seed);
      FuseKernels(g.graph, g.FedShapes(), {static_cast<Precision>(seed % 3)});
      const std::vector<Tensor> results = g.Run();
      if (threads == 1) on_one = results;
      for (size_t index = 0; index < results.size(); ++index)
        ASSERT_TRUE(TensorsMatch(results[index], on_one[index], 0)) << "seed " << seed;
    }
  }
}

struct Wrapped : GraphBuilder {
  Endpoint Input(const Shape& shape) { return Feed(Noise(shape, graph.size())); }
  Endpoint Weights(const Shape& shape) { return Constant(Noise(shape, graph.size())); }
  Endpoint Ints(const Shape& shape, const std::vector<int32_t>& values) {
    return Constant(Tensor::Of(shape, values));
  }
  Endpoint Reshape(Endpoint x, const std::vector<int32_t>& sizes) {
    return Op("Reshape", {x, Constant(Tensor::Vector(sizes))});
  }
  Endpoint Convolve(Endpoint x, const Shape& filter, const char* op = "Conv2D") {
    return Op(op, {x, Weights(filter)}, {{"strides", IntList({1, 1, 1, 1})}, {"padding", Str("VALID")}});
  }
  Endpoint AlongSequence(Endpoint x, const std::function<Endpoint(Endpoint)>& layers) {
    return Op("Squeeze", {layers(Op("ExpandDims", {x, Ints({}, {-3})}))}, {{"squeeze_dims", IntList({-3})}});
  }
  Endpoint Heads(Endpoint x) { return Op("Transpose", {x, Ints({4}, {0, 2, 1, 3})}); }

  // state = tanh(frame * input weights + bias + state * recurrent weights), over 5 frames.
  Endpoint Recurrence() {
    const auto enter = [&](Endpoint x, bool is_constant) {
      return Op("Enter", {x}, {{"frame_name", Str("loop")}, {"is_constant", is_constant}});
    };
    const Endpoint item_shape = Ints({2}, {-1, 6});
    const Endpoint frames = enter(Op("TensorListFromTensor", {Input({5, 2, 6}), item_shape}), true);
    const auto variable = [&](Endpoint first) {
      const Endpoint entered = enter(first, false);
      return Op("Merge", {entered, entered});
    };
    const Endpoint turn = variable(Ints({}, {0}));
    const Endpoint state = variable(Input({2, 20}));
    const Endpoint goes_on = Op("LoopCond", {Op("Less", {turn, enter(Ints({}, {5}), true)})});
    const Endpoint index = {Op("Switch", {turn, goes_on}).node, 1};
    const Endpoint last = Op("Switch", {state, goes_on});
    const Endpoint frame =
        Op("TensorListGetItem", {frames, index, enter(item_shape, true)}, {{"element_dtype", DType::kFloat}});
    const Endpoint own =
        Op("BiasAdd", {Op("MatMul", {frame, enter(Weights({6, 20}), true)}), enter(Weights({20}), true)});
    const Endpoint next =
        Op("Tanh", {Op("AddV2", {own, Op("MatMul", {{last.node, 1}, enter(Weights({20, 20}), true)})})});
    turn.node->inputs[1] = Op("NextIteration", {Op("AddV2", {index, enter(Ints({}, {1}), true)})});
    state.node->inputs[1] = Op("NextIteration", {next});
    return Op("Exit", {last});
  }

  // Each query may look at the keys in [first, query].
  Endpoint Attention(bool selects, int64_t first, float last_value) {
    constexpr int64_t kLength = 150;
    Tensor flags(DType::kBool, {kLength, kLength});
    Tensor terms(DType::kFloat, flags.shape());
    for (int64_t at = 0; at < flags.elements(); ++at) {
      flags.mutable_data<bool>()[at] = at % kLength >= first && at % kLength <= at / kLength;
      terms.mutable_data<float>()[at] = flags.data<bool>()[at] ? 0 : -1e9F;
    }
    Tensor values = Noise({2, kLength, 3, 20}, 1);
    values.mutable_span<float>().back() = last_value;
    const Endpoint scores =
        Op("BatchMatMulV2", {Heads(Input({2, kLength, 3, 8})), Heads(Input({2, kLength, 3, 8}))},
           {{"adj_y", true}});
    const Endpoint everywhere = Op("Fill", {Op("Shape", {scores}), Constant(Tensor::Scalar(true))});
    const Endpoint masked = selects ? Op("SelectV2", {Op("LogicalAnd", {everywhere, Feed(flags)}), scores,
                                                      Constant(F32({}, {-1e30}))})
                                    : Op("AddV2", {scores, Feed(terms)});
    return Heads(Op("BatchMatMulV2", {Op("Softmax", {masked}), Heads(Feed(values))}));
  }
};

TEST_F(Layers, SeeThroughWhatFrameworksWrapThemIn) {
  const std::vector<std::pair<std::string, std::function<Endpoint(Wrapped&)>>> cases = {
      {"_RunnelLayers",
       [](Wrapped& g) {
         const Endpoint product =
             g.Op("MatMul", {g.Reshape(g.Input({2, 5, 8}), {10, 8}), g.Weights({8, 20})});
         return g.Op("Erf", {g.Reshape(product, {2, 5, 20})});
       }},
      {"Unique Gather BatchMatMulV2",
       [](Wrapped& g) {
         const Endpoint x =
             g.Op("Gather", {g.Input({3, 5, 8}), g.Op("Unique", {g.Feed(I32({3}, {2, 0, 2}))})});
         const Endpoint rows = g.Op("GatherV2", {g.Op("Shape", {x}), g.Ints({2}, {0, 1}), g.Ints({}, {0})});
         const Endpoint product = g.Op("MatMul", {g.Reshape(x, {-1, 8}), g.Weights({8, 20})});
         return g.Op("Reshape", {product, g.Op("ConcatV2", {rows, g.Ints({1}, {20}), g.Ints({}, {0})})});
       }},
      {"_RunnelLayers",
       [](Wrapped& g) {
         const Endpoint gated = g.Op("Mul", {g.Op("Tanh", {g.Input({3, 2500})}), g.Input({2500})});
         return g.Op("MatMul", {gated, g.Weights({2500, 4})});
       }},
      {"Reshape MatMul Reshape",
       [](Wrapped& g) {
         return g.Reshape(g.Op("MatMul", {g.Reshape(g.Input({2, 5, 8}), {10, 8}), g.Weights({8, 20})}),
                          {5, 2, 20});
       }},
      {"_RunnelBatchMatMulV2 Reshape",
       [](Wrapped& g) {
         const Endpoint heads =
             g.Op("Einsum", {g.Input({2, 5, 8}), g.Weights({8, 3, 4})}, {{"equation", Str("abc,cde->abde")}});
         return g.Op("AddV2", {heads, g.Weights({3, 4})});
       }},
      {"Reshape BatchMatMulV2",
       [](Wrapped& g) {
         return g.Op("Einsum", {g.Input({2, 5, 3, 4}), g.Weights({3, 4, 6})},
                     {{"equation", Str("...cd,cde->...e")}});
       }},
      {"Einsum",
       [](Wrapped& g) {
         return g.Op("Einsum", {g.Input({2, 5, 3, 3}), g.Weights({3, 3, 6})},
                     {{"equation", Str("abdc,cde->abe")}});
       }},
      {"_RunnelLayers",
       [](Wrapped& g) {
         return g.AlongSequence(g.Input({2, 40, 6}), [&](Endpoint x) {
           return g.Convolve(g.Convolve(x, {1, 9, 6, 1}, "DepthwiseConv2dNative"), {1, 1, 6, 5});
         });
       }},
      {"_RunnelConv2D",
       [](Wrapped& g) {
         const Endpoint causal = g.Op("Pad", {g.Input({2, 41, 6}), g.Ints({3, 2}, {0, 0, 4, 0, 0, 0})});
         const Endpoint parted = g.Op("SpaceToBatchND", {causal, g.Ints({1}, {4}), g.Ints({1, 2}, {0, 3})});
         const Endpoint sums = g.AlongSequence(parted, [&](Endpoint x) {
           return g.Convolve(x, {1, 2, 6, 5});
         });
         return g.Op("BiasAdd", {g.Op("BatchToSpaceND", {sums, g.Ints({1}, {4}), g.Ints({1, 2}, {0, 3})}),
                                 g.Weights({5})});
       }},
      {"Conv2D",
       [](Wrapped& g) {
         const Endpoint parted = g.Op(
             "SpaceToBatchND", {g.Input({1, 9, 8, 3}), g.Ints({2}, {2, 3}), g.Ints({2, 2}, {2, 3, 3, 4})});
         return g.Op("BatchToSpaceND",
                     {g.Convolve(parted, {3, 3, 3, 4}), g.Ints({2}, {2, 3}), g.Ints({2, 2}, {0, 1, 0, 1})});
       }},
      {"Einsum",
       [](Wrapped& g) {
         return g.Op("BatchMatMulV2", {g.Heads(g.Input({2, 5, 3, 4})), g.Heads(g.Input({2, 6, 3, 4}))},
                     {{"adj_y", true}});
       }},
      {"Transpose BatchMatMulV2",
       [](Wrapped& g) {
         return g.Op("BatchMatMulV2", {g.Heads(g.Input({2, 5, 3, 4})), g.Input({1, 3, 4, 6})});
       }},
      {"_RunnelAttention", [](Wrapped& g) { return g.Attention(true, 0, 1); }},
      {"_RunnelAttention", [](Wrapped& g) { return g.Attention(true, 70, 1); }},
      {"_RunnelAttention", [](Wrapped& g) { return g.Attention(false, 0, 1); }},
      // A shut key's weight of zero still passes a NaN on.
      {"_RunnelAttention", [](Wrapped& g) { return g.Attention(false, 0, NAN); }},
  };
  for (const auto& [ops, build] : cases) {
    Wrapped plain;
    Wrapped fused;
    plain.Fetch(build(plain));
    fused.Fetch(build(fused));
    SCOPED_TRACE(plain.Ops());
    FuseKernels(fused.graph, fused.FedShapes());
    EXPECT_EQ(fused.Ops(), ops);
    EXPECT_TRUE(RunsAlike(fused, plain, 1e-4));
  }
}

TEST_F(Layers, ARecurrenceMultipliesItsFramesBeforeItsLoop) {
  Wrapped plain;
  Wrapped fused;
  plain.Fetch(plain.Recurrence());
  fused.Fetch(fused.Recurrence());
  FuseKernels(fused.graph, fused.FedShapes());
  EXPECT_NE(fused.Ops().find("_RunnelBatchMatMulV2 TensorListFromTensor Enter"), std::string::npos)
      << fused.Ops();
  EXPECT_TRUE(RunsAlike(fused, plain, 1e-4));
}

TEST_F(Layers, AStrideMovesToTheLayersWhoseOtherPixelsNothingReads) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    Wrapped graphs[2];
    bool is_read_whole = false;
    for (Wrapped& g : graphs) {
      Dice dice(seed);
      const auto convolve = [&](Endpoint x, int64_t size, int64_t stride) {
        return g.Op("Conv2D", {x, g.Weights({size, size, 4, 4})},
                    {{"strides", IntList({1, stride, stride, 1})}, {"padding", Str("SAME")}});
      };
      const Endpoint x = g.Input({1, dice.Between(1, 8), dice.Between(1, 8), 4});
      const Endpoint inner = g.Op("Relu", {convolve(x, dice.Between(1, 4), 1)});
      const Endpoint block =
          g.Op("Tanh", {g.Op("AddV2", {x, g.Op("BiasAdd", {convolve(inner, 1, 1), g.Weights({4})})})});
      const int64_t stride = dice.Between(2, 3);
      is_read_whole = dice.OneIn(4);
      g.Fetch(convolve(block, 1, stride));
      g.Fetch(convolve(block, is_read_whole ? 3 : 1, stride));
    }
    FuseKernels(graphs[0].graph, graphs[0].FedShapes());
    EXPECT_EQ(graphs[0].Ops().find("AvgPool") == std::string::npos, is_read_whole);
    ASSERT_TRUE(RunsAlike(graphs[0], graphs[1], 1e-4)) << "seed " << seed;
  }
}

TEST_F(Layers, DeepProductsGiveTheSameBitsInBandsAndInTiles) {
  std::vector<Tensor> results;
  for (const int threads : {1, 2}) {
    SetThreadCount(threads);
    Wrapped g;
    const Endpoint wide = g.Op("Tanh", {g.Op("MatMul", {g.Input({100, 64}), g.Weights({64, 2100})})});
    g.Fetch(g.Op("MatMul", {wide, g.Weights({2100, 64})}));
    FuseKernels(g.graph, g.FedShapes());
    results.push_back(g.Run()[0]);
  }
  EXPECT_TRUE(TensorsMatch(results[0], results[1], 0));
}

TEST_F(Layers, FewOutputsKeepANaNInItsWindowsAndEqualWindowsEqual) {
  for (const Shape& filter : {Shape{3, 39, 8, 8}, Shape{5, 5, 8, 1}, Shape{1, 64, 8, 3}}) {
    for (const float odd : {0.3F, NAN, INFINITY}) {
      Wrapped graphs[2];
      Tensor image = Tensor::Of({2, 9, 131, 8}, std::vector(2 * 9 * 131 * 8, 0.3F));
      image.mutable_data<float>()[5000] = odd;
      for (Wrapped& g : graphs) g.Fetch(g.Convolve(g.Feed(image), filter));
      FuseKernels(graphs[0].graph);
      const Tensor result = graphs[0].Run()[0];
      EXPECT_TRUE(TensorsMatch(result, graphs[1].Run()[0], 1e-4));
      const std::span<const float> values = result.span<float>();
      EXPECT_EQ(std::equal(values.begin() + filter.back(), values.end(), values.begin()), std::isfinite(odd));
    }
  }
}

TEST_F(Layers, KeepErrorsAndNameTheirNodes) {
  const std::vector<std::pair<std::string, std::function<Endpoint(Wrapped&)>>> cases = {
      {"(op Mul): Incompatible shapes",
       [](Wrapped& g) {
         return g.Op("Mul", {g.Op("MatMul", {g.Input({2, 4}), g.Weights({4, 4})}), g.Input({3, 4})});
       }},
      {"(op ConcatV2): ConcatOp : Dimensions of inputs should match",
       [](Wrapped& g) {
         return g.Op("MatMul", {g.Op("ConcatV2", {g.Input({2, 4}), g.Input({3, 4}), g.Ints({}, {1})}),
                                g.Weights({8, 4})});
       }},
      {"(op Conv2D): the output size would be negative",
       [](Wrapped& g) {
         return g.Op("Tanh", {g.Convolve(g.Input({1, 2, 2, 4}), {5, 5, 4, 4})});
       }},
  };
  for (const auto& [phrase, build] : cases) {
    Wrapped g;
    g.Fetch(build(g));
    std::vector<PartialShape> shapes = g.FedShapes();
    for (PartialShape& shape : shapes) std::fill(shape.dims.begin(), shape.dims.end() - 1, -1);
    FuseKernels(g.graph, shapes);
    EXPECT_EQ(g.Ops(), "_RunnelLayers");
    EXPECT_TRUE(Fails([&] { g.Run(); }, Code::kInvalidArgument, phrase));
  }
}

TEST_F(Layers, CannotComeFromOutside) {
  Wrapped g;
  const AttrList floats = {.types = {DType::kFloat}};
  g.Fetch(
      g.Op("_RunnelLayers", {g.Input({1, 1})}, {{"Tin", floats}, {"Tout", floats}, {"chain", F32({}, {1})}}));
  EXPECT_TRUE(Fails([&] { g.Run(); }, Code::kInvalidArgument, "only Runnel's own fusion"));
}

}  // namespace
}  // namespace runnel::test
