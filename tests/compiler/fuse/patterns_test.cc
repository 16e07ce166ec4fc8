// The fusions other than that of a product with its tail.
#include <cmath>

#include "compiler/fuse/fuse.h"
#include "kernels/elementwise.h"
#include "support/dice.h"
#include "support/graph_builder.h"

namespace runnel::test {
namespace {

struct Model : GraphBuilder {
  Endpoint Input(const Shape& shape) { return Feed(Noise(shape, graph.size())); }
  Endpoint Weights(const Shape& shape) { return Constant(Noise(shape, graph.size())); }
  Endpoint Index(int32_t value) { return Constant(I32({}, {value})); }
  Endpoint Mean(Endpoint x, int32_t axis) { return Op("Mean", {x, Index(axis)}, {{"keep_dims", true}}); }
  Endpoint Einsum(const char* equation, Endpoint a, Endpoint b) {
    return Op("Einsum", {a, b}, {{"equation", Str(equation)}});
  }

  Endpoint LayerNorm(const Shape& shape, int32_t axis) {
    const Endpoint x = Input(shape);
    const Endpoint mean = Mean(x, axis);
    const Endpoint spread =
        Op("AddV2", {Mean(Op("SquaredDifference", {x, mean}), axis), Constant(F32({}, {1e-3}))});
    return Op("Mul", {Op("Mul", {Op("Sub", {x, mean}), Op("Rsqrt", {spread})}), Weights({shape.back()})});
  }

  Endpoint Cell(int64_t batch) {
    Node* gates =
        Op("Split", {Index(1), Op("MatMul", {Input({batch, 3}), Weights({3, 80})})}, {{"num_split", Int(4)}})
            .node;
    const auto gate = [&](int port) { return Op(port == 2 ? "Tanh" : "Sigmoid", {{gates, port}}); };
    const Endpoint state =
        Op("AddV2", {Op("Mul", {gate(1), Input({batch, 20})}), Op("Mul", {gate(0), gate(2)})});
    Fetch(state);
    return Op("Mul", {gate(3), Op("Tanh", {state})});
  }

  Endpoint Attention(int64_t queries, int64_t keys, int64_t depth, const Shape& mask) {
    const Endpoint scores =
        Op("BatchMatMulV2", {Input({2, 3, queries, depth}), Input({2, 1, keys, depth})}, {{"adj_y", true}});
    const Endpoint masked = Op("AddV2", {Input(mask), Op("RealDiv", {scores, Constant(F32({}, {3}))})});
    return Op("BatchMatMulV2", {Op("Softmax", {masked}), Input({1, 3, keys, 70})});
  }

  Endpoint Embedding(Endpoint ids, int32_t column, int64_t width) {
    const auto pair = [&](int32_t a, int32_t b) { return Constant(I32({2}, {a, b})); };
    const Endpoint own = Op("StridedSlice", {ids, pair(0, column), pair(0, column + 1), pair(1, 1)},
                            {{"begin_mask", Int(1)}, {"end_mask", Int(1)}, {"shrink_axis_mask", Int(2)}});
    const Endpoint wrapped = Op("SelectV2", {Op("Less", {own, Index(0)}), Op("AddV2", {own, Index(5)}), own});
    return Op("GatherV2", {Weights({5, width}), wrapped, Index(0)});
  }
};

class Fusion : public ::testing::Test {
  void SetUp() override {
    if (FindVectorLoop(VectorBinary::kAdd, DType::kFloat) == nullptr)
      GTEST_SKIP() << "no vector instructions";
  }
};

TEST_F(Fusion, JoinsWhatItMayAndNoMore) {
  const std::vector<std::pair<std::string, std::function<Endpoint(Model&)>>> cases = {
      {"_RunnelRows",
       [](Model& g) {
         return g.LayerNorm({2, 70, 100}, 2);
       }},
      {"_RunnelRows",
       [](Model& g) {
         return g.LayerNorm({3, 20000}, -1);
       }},
      {"_RunnelRows",
       [](Model& g) {
         return g.LayerNorm({0, 9}, -1);
       }},
      {"Mean SquaredDifference Mean _RunnelRows",
       [](Model& g) {
         return g.LayerNorm({1, 4, 9}, 1);
       }},
      {"MatMul _RunnelRows Identity", [](Model& g) { return g.Cell(1); }},
      {"MatMul _RunnelRows Identity", [](Model& g) { return g.Cell(37); }},
      {"_RunnelAttention",
       [](Model& g) {
         return g.Attention(100, 75, 9, {2, 1, 1, 75});
       }},
      {"_RunnelAttention",
       [](Model& g) {
         return g.Attention(1, 5, 0, {4, 1});
       }},
      {"_RunnelAttention", [](Model& g) { return g.Attention(3, 0, 2, {}); }},
      {"BatchMatMulV2 RealDiv _RunnelRows BatchMatMulV2",
       [](Model& g) {
         return g.Attention(3, 4, 2, {2, 1, 1, 1, 4});
       }},
      {"_RunnelAttention",
       [](Model& g) {
         const Endpoint scores = g.Einsum("aecd,abcd->acbe", g.Input({2, 7, 3, 5}), g.Input({2, 50, 3, 5}));
         return g.Einsum("acbe,aecd->abcd", g.Op("Softmax", {scores}), g.Input({2, 7, 3, 6}));
       }},
      {"Einsum Softmax Einsum",
       [](Model& g) {
         const Endpoint scores = g.Einsum("qd,kd->qk", g.Input({4, 5}), g.Input({4, 5}));
         return g.Einsum("qk,qw->kw", g.Op("Softmax", {scores}), g.Input({4, 6}));
       }},
      {"_RunnelGatherConcat",
       [](Model& g) {
         const Endpoint ids = g.Feed(I32({3, 2}, {0, -1, 4, 2, -5, 3}));
         return g.Op("ConcatV2", {g.Embedding(ids, 1, 3), g.Input({3, 2}), g.Embedding(ids, 0, 0),
                                  g.Embedding(ids, 0, 17), g.Index(1)});
       }},
      {"_RunnelGatherConcat",
       [](Model& g) {
         const auto rows = [&](int64_t first) {
           return g.Op("Gather", {g.Weights({5, 4}), g.Feed(I64({1, 2}, {first, 3}))});
         };
         return g.Op("Pack", {rows(0), rows(4)}, {{"axis", Int(2)}});
       }},
  };
  for (const auto& [ops, build] : cases) {
    Model plain;
    Model fused;
    plain.Fetch(build(plain));
    fused.Fetch(build(fused));
    SCOPED_TRACE(plain.Ops());
    FuseKernels(fused.graph, fused.FedShapes());
    EXPECT_EQ(fused.Ops(), ops);
    EXPECT_TRUE(RunsAlike(fused, plain, 1e-4));
  }
}

TEST_F(Fusion, KeepsErrorsAndNamesTheirNodes) {
  const std::vector<std::pair<std::string, std::function<Endpoint(Model&)>>> cases = {
      {"node 'Mul2' (op Mul): Incompatible",
       [](Model& g) {
         return g.Op("Exp", {g.Op("Mul", {g.Input({2}), g.Input({3})})});
       }},
      {"Incompatible shapes", [](Model& g) { return g.Attention(3, 4, 2, {5}); }},
      {"indices[1] = 5 is not in [0, 5)",
       [](Model& g) {
         const Endpoint ids = g.Feed(I32({2, 2}, {0, 1, 2, 5}));
         return g.Op("ConcatV2", {g.Embedding(ids, 0, 3), g.Embedding(ids, 1, 3), g.Index(-1)});
       }},
      {"slice index 2",
       [](Model& g) {
         const Endpoint ids = g.Feed(I32({1, 2}, {0, 1}));
         return g.Op("ConcatV2", {g.Embedding(ids, 0, 3), g.Embedding(ids, 2, 3), g.Index(-1)});
       }},
  };
  for (const auto& [phrase, build] : cases) {
    Model g;
    g.Fetch(build(g));
    FuseKernels(g.graph, g.FedShapes());
    EXPECT_TRUE(g.Ops().starts_with("_Runnel")) << g.Ops();
    EXPECT_TRUE(Fails([&] { g.Run(); }, Code::kInvalidArgument, phrase));
  }
}

void AddRowSteps(Model& g, uint32_t seed) {
  Dice dice(seed);
  const int64_t rows = dice.Pick({1, 5, 300});
  const int64_t width = dice.Pick({1, 3, 16, 50});
  const auto operand = [&] {
    const auto shape = dice.Pick<Shape>(
        {{}, {width}, {rows, 1}, {rows, width}, {rows, width}, {1, rows, width}, {2, 1, width}});
    // The buffer of a Cumsum can be taken over.
    return shape.rank() > 0 && dice.OneIn(2) ? g.Op("Cumsum", {g.Input(shape), g.Index(-1)}) : g.Input(shape);
  };
  std::vector<Endpoint> values{g.Op("Cumsum", {g.Input({rows, width}), g.Index(-1)})};
  const auto pick = [&] { return values[dice.Between(0, std::ssize(values) - 1)]; };
  for (int64_t left = dice.Between(2, 9); left > 0; --left) {
    const Endpoint x = values.back();
    const int64_t kind = dice.Between(0, 5);
    if (kind < 2)
      values.push_back(g.Op(dice.Pick<const char*>({"Tanh", "Relu", "Neg", "Softmax", "LogSoftmax"}), {x}));
    if (kind == 2)
      values.push_back(
          g.Op(dice.Pick<const char*>({"Mean", "Max", "Sum"}), {x, g.Index(-1)}, {{"keep_dims", true}}));
    if (kind > 2)
      values.push_back(
          g.Op(dice.Pick<const char*>({"Sub", "Mul", "Minimum"}), {dice.OneIn(2) ? pick() : operand(), x}));
    if (dice.OneIn(10)) g.Fetch(pick());
  }
  g.Fetch(values.back());
}

TEST_F(Fusion, RowProgramsEqualTheirSteps) {
  int fused_graphs = 0;
  for (uint32_t seed = 0; seed < 600; ++seed) {
    Model plain;
    Model fused;
    AddRowSteps(plain, seed);
    AddRowSteps(fused, seed);
    FuseKernels(fused.graph);
    fused_graphs += fused.Ops().find("_RunnelRows") != std::string::npos ? 1 : 0;
    ASSERT_TRUE(RunsAlike(fused, plain, 1e-4)) << "seed " << seed;
  }
  EXPECT_GT(fused_graphs, 500);
}

}  // namespace
}  // namespace runnel::test
