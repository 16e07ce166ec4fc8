#include <cmath>

#include "compiler/expand_fused.h"
#include "compiler/fuse/fuse.h"
#include "compiler/passes/optimizer.h"
#include "compiler/patch/patch_limit.h"
#include "ops/all_ops.h"
#include "support/graph_builder.h"

namespace runnel::test {
namespace {

// x is a matrix of 2 by 3 floats, some of them special, and n is three integers.
struct Sample : GraphBuilder {
  Endpoint Number(float value) { return Constant(F32({}, {value})); }
  Endpoint Ints(std::initializer_list<int32_t> values) { return Constant(I32({std::ssize(values)}, values)); }
  Endpoint Cast(Endpoint value, DType dtype) { return Op("Cast", {value}, {{"DstT", dtype}}); }
  Endpoint Flip(Endpoint value) { return Op("Transpose", {value, Ints({1, 0})}); }

  Endpoint x = Feed(F32({2, 3}, {2, NAN, -9, INFINITY, -0.0F, 0.3}));
  Endpoint n = Feed(I32({3}, {7, -2, INT32_MAX}));
};

OptimizeReport RunPasses(GraphBuilder& g, RewriteConfig config, bool runs_here = false) {
  config.min_graph_nodes = 0;
  config.stops_at_failure = config.verifies_each_pass = true;
  OptimizeReport report = Optimize(
      g.graph, AllOps(),
      {.config = config, .runs_here = runs_here, .fed_shapes = g.FedShapes(), .feeds_are_checked = true});
  EXPECT_TRUE(report.failure.ok()) << report.failure;
  return report;
}

struct Rewrite {
  std::string ops_left;
  std::function<Endpoint(Sample& g)> build;
};

void CheckRewrites(const RewriteConfig& config, const std::vector<Rewrite>& rewrites) {
  for (const Rewrite& rewrite : rewrites) {
    Sample plain;
    Sample optimized;
    plain.Fetch(rewrite.build(plain));
    optimized.Fetch(rewrite.build(optimized));
    SCOPED_TRACE(plain.Ops());
    RunPasses(optimized, config);
    EXPECT_EQ(optimized.Ops(), rewrite.ops_left);
    ExpandFusedOps(optimized.graph);
    EXPECT_TRUE(RunsAlike(optimized, plain, 1e-4));
  }
}

TEST(Passes, SimplifyWhatTheyMay) {
  CheckRewrites(RewriteConfig::Default(),
                {
                    {"", [](Sample& g) { return g.Op("StopGradient", {g.Op("Identity", {g.x})}); }},
                    {"", [](Sample& g) { return g.Op("Neg", {g.Op("Neg", {g.x})}); }},
                    {"", [](Sample& g) { return g.Flip(g.Flip(g.x)); }},
                    {"",
                     [](Sample& g) {
                       return g.Op("Mul", {g.x, g.Op("Sub", {g.Number(3), g.Number(2)})});
                     }},
                    {"", [](Sample& g) { return g.Cast(g.Cast(g.x, DType::kDouble), DType::kFloat); }},
                    {"",
                     [](Sample& g) {
                       return g.Op("Reshape", {g.x, g.Op("Shape", {g.Op("Exp", {g.x})})});
                     }},
                    {"",
                     [](Sample& g) {
                       return g.Op("Mul", {g.n, g.Ints({0, 0, 0})});
                     }},
                    {"Exp AddV2",
                     [](Sample& g) {
                       return g.Op("AddV2", {g.Op("Exp", {g.x}), g.Op("Exp", {g.x})});
                     }},
                    {"MatMul",
                     [](Sample& g) {
                       return g.Op("MatMul", {g.x, g.Flip(g.x)});
                     }},
                    {"Square",
                     [](Sample& g) {
                       return g.Op("Pow", {g.x, g.Number(2)});
                     }},
                    {"AddV2",
                     [](Sample& g) {
                       return g.Op("AddV2", {g.Op("AddV2", {g.n, g.Ints({1})}), g.Ints({2})});
                     }},
                    {"GreaterEqual",
                     [](Sample& g) {
                       return g.Op("LogicalNot", {g.Op("Less", {g.n, g.Ints({1})})});
                     }},
                    {"Abs", [](Sample& g) { return After(g.Op("Exp", {g.x}).node, g.Op("Abs", {g.x})); }},
                    {"Neg",
                     [](Sample& g) {
                       Node* choice = g.Op("Switch", {g.x, g.Constant(Bools({}, {true}))}).node;
                       return g.Op("Merge", {g.Op("Exp", {{choice, 0}}), g.Op("Neg", {{choice, 1}})});
                     }},
                    {"_FusedMatMul Relu",
                     [](Sample& g) {
                       const Endpoint product =
                           g.Op("MatMul", {g.Feed(Noise({2, 3}, 3)), g.Constant(Noise({3, 4}, 1))});
                       const Endpoint scaled = g.Op("Mul", {product, g.Constant(Noise({4}, 4))});
                       return g.Op("Relu", {g.Op("BiasAdd", {scaled, g.Constant(Noise({4}, 2))})});
                     }},
                });
}

TEST(Passes, KeepWhatWouldChangeAnAnswer) {
  CheckRewrites(RewriteConfig::Default(),
                {
                    {"Mul",
                     [](Sample& g) {
                       return g.Op("Mul", {g.x, g.Constant(Tensor::Zeros(DType::kFloat, {2, 3}))});
                     }},
                    {"Sub",
                     [](Sample& g) {
                       return g.Op("Sub", {g.x, g.x});
                     }},
                    {"AddV2 Reciprocal",
                     [](Sample& g) {
                       return g.Op("Reciprocal", {g.Op("AddV2", {g.x, g.Number(0)})});
                     }},
                    {"Mul",
                     [](Sample& g) {
                       return g.Op("Mul", {g.x, g.Constant(F32({2, 1, 1}, {1, 1}))});
                     }},
                    {"Less LogicalNot",
                     [](Sample& g) {
                       return g.Op("LogicalNot", {g.Op("Less", {g.x, g.Number(1)})});
                     }},
                    {"Cast Cast", [](Sample& g) { return g.Cast(g.Cast(g.x, DType::kHalf), DType::kFloat); }},
                    {"Cast Cast", [](Sample& g) { return g.Cast(g.Cast(g.n, DType::kInt8), DType::kInt32); }},
                    {"RealDiv",
                     [](Sample& g) {
                       return g.Op("RealDiv", {g.x, g.Number(3)});
                     }},
                    {"Pow",
                     [](Sample& g) {
                       return g.Op("Pow", {g.x, g.Number(0.5)});
                     }},
                    {"CheckNumerics",
                     [](Sample& g) {
                       return g.Op("CheckNumerics", {g.Feed(Noise({2}, 1))}, {{"message", Str("")}});
                     }},
                    {"Fill",
                     [](Sample& g) {
                       return g.Op("Fill", {g.Ints({1100, 1000}), g.Number(1)});
                     }},
                });
}

TEST(Passes, KeepTheReluBeforeAnArgMin) {
  GraphBuilder g;
  g.Fetch(g.Op("ArgMin", {g.Op("Relu", {g.Feed(F32({4}, {2, -1, -9, 5}))}), g.Constant(I32({}, {0}))}));
  RunPasses(g, RewriteConfig::Default());
  EXPECT_TRUE(TensorsMatch(g.Run()[0], I64({}, {1})));
}

TEST(Passes, DoMoreWhenAsked) {
  RewriteConfig config = RewriteConfig::Default();
  for (RewriteConfig::Step& step : config.steps) step.is_aggressive = true;
  config.steps.insert(config.steps.begin(), {Pass::kDebugStripper});
  config.splitting_sums = RewriteConfig::SplittingSums::kAlways;
  CheckRewrites(config, {
                            {"Mul",
                             [](Sample& g) {
                               return g.Op("RealDiv", {g.x, g.Number(3)});
                             }},
                            {"Log1p",
                             [](Sample& g) {
                               return g.Op("Log", {g.Op("AddV2", {g.Number(1), g.x})});
                             }},
                            {"Expm1",
                             [](Sample& g) {
                               return g.Op("Sub", {g.Op("Exp", {g.x}), g.Number(1)});
                             }},
                            {"",
                             [](Sample& g) {
                               return g.Op("CheckNumerics", {g.Feed(Noise({2}, 1))}, {{"message", Str("")}});
                             }},
                            {"AddN AddN",
                             [](Sample& g) {
                               return g.Op("AddN", {g.x, g.x, g.x});
                             }},
                        });
}

TEST(Passes, TransposeOnlyAtTheEndsOfAConvertedNetwork) {
  RewriteConfig config = RewriteConfig::Default();
  config.layout = RewriteConfig::Layout::kChannelsLast;
  CheckRewrites(
      config,
      {{"Transpose Conv2D Relu MaxPool Transpose", [](Sample& g) {
          Attrs attrs = {
              {"strides", IntList({1, 1, 2, 1})}, {"padding", Str("SAME")}, {"data_format", Str("NCHW")}};
          const Endpoint y =
              g.Op("Conv2D", {g.Feed(Noise({1, 2, 7, 5}, 1)), g.Constant(Noise({3, 2, 2, 4}, 2))}, attrs);
          attrs.Set("ksize", IntList({1, 1, 2, 3}));
          return g.Op("MaxPool", {g.Op("Relu", {y})}, attrs);
        }}});
}

TEST(Passes, RecomputeForTheGradientScope) {
  const auto step = [](const char* scope, bool is_hinted) {
    return [=](Sample& g) {
      const Endpoint hidden = g.Op("Exp", {g.x}, is_hinted ? Attrs{{"_recompute_hint", Int(0)}} : Attrs{});
      const Endpoint seed = g.Op("Cos", {g.Op("Sin", {hidden})});
      const Endpoint gradient = g.Op("Mul", {seed, hidden});
      for (Node* node : {seed.node, gradient.node}) node->name.insert(0, scope);
      return gradient;
    };
  };
  RewriteConfig config = RewriteConfig::Default();
  config.recomputing = RewriteConfig::Recomputing::kHinted;
  config.gradient_scope = "back/";
  CheckRewrites(config, {{"Exp Sin Cos Exp Mul", step("tower/back/", true)},
                         {"Exp Sin Cos Mul", step("back/", false)},
                         {"Exp Sin Cos Mul", step("gradients/", true)}});
}

TEST(Passes, ReplicasApplyTheMeanOfTheirGradients) {
  GraphBuilder g;
  const auto variable = [&](const char* name, DType dtype) {
    return g.Op("VariableV2", {},
                {{"dtype", dtype}, {"shape", PartialShape(Shape{})}, {"shared_name", Str(name)}});
  };
  const Endpoint queue = g.Op("FIFOQueueV2", {},
                              {{"component_types", TypeList({DType::kFloat})},
                               {"shapes", AttrList{.shapes = {PartialShape(Shape{})}}}});
  // Writes are shared, so the queue is filled once however many replicas wait for it.
  Node* fill = g.Op("QueueEnqueueManyV2", {queue, g.Constant(F32({3}, {1, 2, 9}))},
                    {{"Tcomponents", TypeList({DType::kFloat})}})
                   .node;
  const Endpoint weight =
      After(fill, g.Op("Assign", {variable("w", DType::kFloat), g.Constant(F32({}, {10}))}));
  const Endpoint gradient =
      After(weight.node, g.Op("QueueDequeueV2", {queue}, {{"component_types", TypeList({DType::kFloat})}}));
  g.Fetch(g.Op("Abs", {g.Op("ApplyGradientDescent", {weight, g.Constant(F32({}, {0.5})), gradient})}));
  RunPasses(g, {.steps = {{Pass::kAutoParallel}}, .replicas = 3});
  EXPECT_TRUE(TensorsMatch(g.Run()[0], F32({}, {8})));
}

// Six ops that come to nothing.
Sample Negations() {
  Sample g;
  Endpoint y = g.x;
  for (int count = 0; count < 6; ++count) y = g.Op("Neg", {y});
  g.Fetch(y);
  return g;
}

TEST(Driver, StopsAfterTheGivenPatch) {
  Sample g = Negations();
  const PatchLimit limit(1);
  Optimize(g.graph, AllOps(), {.config = RewriteConfig::Default()});
  EXPECT_EQ(g.Ops(), "Neg Neg Neg Neg");
  EXPECT_EQ(limit.Report(),
            "Stopped after patch 1: cancel an op with its inverse, at node 'Neg3' (op Neg)\n");
}

TEST(Driver, CountsFusionsAfterThePasses) {
  Sample g = Negations();
  g.Fetch(g.Op("Exp", {g.Op("Tanh", {g.x})}));
  for (const int most : {3, 4}) {
    Graph graph = g.graph.Clone();
    const PatchLimit limit(most);
    Optimize(graph, AllOps(), {.config = RewriteConfig::Default()});
    FuseKernels(graph);
    EXPECT_EQ(std::ranges::count(graph.nodes(), "_RunnelRows", &Node::op), most - 3);
    EXPECT_EQ(limit.Report().find("fuse a row program") != std::string::npos, most == 4);
  }
}

TEST(Driver, HonoursTheRoundsAndTheSmallestSize) {
  for (const int smallest : {7, 8}) {
    Sample g = Negations();
    const OptimizeReport report =
        Optimize(g.graph, AllOps(),
                 {.config = {.steps = {{Pass::kArithmetic}}, .rounds = 1, .min_graph_nodes = smallest}});
    EXPECT_EQ(report.passes.size(), smallest == 7 ? 1 : 0);
    EXPECT_EQ(g.Ops().empty(), smallest == 7);
  }
}

TEST(Driver, SkipsAFailingPassUnlessToldToGiveUp) {
  for (const bool gives_up : {false, true}) {
    Sample g = Negations();
    g.graph.library = std::make_shared<FunctionLibrary>();
    g.Fetch(g.Op("PartitionedCall", {g.x},
                 {{"Tin", TypeList({DType::kFloat})},
                  {"Tout", TypeList({DType::kFloat})},
                  {"f", FunctionAttr{"absent"}}}));
    const OptimizeReport report = Optimize(
        g.graph, AllOps(),
        {.config = {.steps = {{Pass::kArithmetic}, {Pass::kFunction}}, .stops_at_failure = gives_up}});
    EXPECT_EQ(report.failure.ok(), !gives_up);
    EXPECT_EQ(g.Ops(), gives_up ? "Neg Neg Neg Neg Neg Neg PartitionedCall" : "PartitionedCall");
  }
}

TEST(Driver, LeavesUnknownOpsAndOtherDevicesAlone) {
  Sample g;
  const Endpoint unknown = {g.graph.Add("mystery", "Mystery", {g.Op("Neg", {g.Op("Neg", {g.x})})})};
  const Endpoint here = g.Op("Exp", {unknown}, {{"T", DType::kFloat}});
  const Endpoint there = g.Op("Exp", {unknown}, {{"T", DType::kFloat}});
  there.node->device = "/job:other";
  g.Fetch(g.Op("AddV2", {here, there}));
  RunPasses(g, RewriteConfig::Default());
  EXPECT_EQ(g.Ops(), "Identity Mystery Exp Exp AddV2");
}

}  // namespace
}  // namespace runnel::test
