#include "compiler/partition/offload.h"

#include <unistd.h>

#include <csignal>
#include <fstream>

#include "backends/hexagon/harness.h"
#include "base/deadline.h"
#include "ops/all_ops.h"
#include "runtime/executable.h"
#include "support/dice.h"

namespace runnel::test {
namespace {

// A copy of a graph, with what can move on a device.
class Split {
 public:
  Split(const GraphBuilder& builder, const std::vector<PartialShape>& shapes,
        const std::string& device = "cpu") {
    Graph graph = builder.graph.Clone();
    Prune(graph);
    const auto host = std::make_shared<Device>();
    host->destination = std::make_shared<TableDestination>(device);
    Offload(graph, shapes, *host);
    for (const Node* node : graph.nodes()) {
      if (node->op == "_RunnelOffloaded") {
        ++parts;
      } else if (!node->op.starts_with('_')) {
        stayed += node->op + " ";
      }
    }
    executable_ = std::make_unique<Executable>(std::move(graph), AllOps(), host, nullptr);
  }

  std::vector<Tensor> Run(const std::vector<Tensor>& feeds,
                          std::shared_ptr<Step> step = std::make_shared<Step>()) const {
    return executable_->Run(std::move(step), feeds);
  }

  std::string stayed;
  int parts = 0;

 private:
  std::unique_ptr<Executable> executable_;
};

TEST(Offload, CutsWhereAPathLeavesAndComesBack) {
  GraphBuilder g;
  const Tensor x = Noise({2, 3}, 1);
  const Endpoint first = g.Op("Relu", {g.Feed(x)});
  g.Fetch(g.Op("AddV2", {g.Op("Tanh", {first}), g.Op("Sin", {first})}));
  const Split split(g, g.FedShapes());
  EXPECT_EQ(split.stayed, "Sin ");
  EXPECT_EQ(split.parts, 2);
  EXPECT_TRUE(TensorsMatch(split.Run({x})[0], g.Run()[0]));
}

TEST(Offload, FollowsShapesThatOnlyAStepTells) {
  GraphBuilder g;
  g.Fetch(g.Op("MatMul", {g.Feed(Noise({1, 2}, 1)), g.Constant(F32({2, 1}, {1, 10}))}));
  const Split split(g, {PartialShape(std::vector<int64_t>{-1, 2})});
  EXPECT_EQ(split.stayed, "");
  for (const int64_t rows : {1, 2, 3, 4, 5, 0, 1}) {
    const Tensor x = Noise({rows, 2}, rows);
    EXPECT_TRUE(TensorsMatch(split.Run({x})[0], RunOp("MatMul", {x, F32({2, 1}, {1, 10})})[0]));
  }
}

// With host ops, control edges, branches and loops in between, where a careless part would make a cycle or
// die.
TEST(Offload, KeepsTheAnswersOfRandomGraphs) {
  int parts = 0;
  for (uint32_t seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    GraphBuilder g;
    const std::vector<Tensor> feeds{Noise({2, 3}, seed), Bools({}, {dice.OneIn(2)})};
    std::vector<Endpoint> values{g.Feed(feeds[0])};
    const Endpoint choice = g.Feed(feeds[1]);
    const auto any = [&] { return values[dice.Between(0, std::ssize(values) - 1)]; };
    const auto unary = [&](Endpoint x) {
      return g.Op(dice.Pick<const char*>({"Tanh", "Neg", "Sin", "Identity"}), {x});
    };
    const auto loop = [&](const std::string& frame) {
      const auto enter = [&](Endpoint x, bool is_constant) {
        return g.Op("Enter", {x}, {{"frame_name", frame}, {"is_constant", is_constant}});
      };
      const auto merge = [&](Endpoint x) { return g.Op("Merge", {x, x}); };
      const Endpoint state = merge(enter(any(), false));
      const Endpoint count = merge(enter(g.Constant(F32({}, {0})), false));
      const Endpoint again = g.Op("LoopCond", {g.Op("Less", {count, enter(g.Constant(F32({}, {3})), true)})});
      Node* state_gate = g.Op("Switch", {state, again}).node;
      Node* count_gate = g.Op("Switch", {count, again}).node;
      state.node->inputs[1] =
          g.Op("NextIteration", {g.Op("Mul", {unary({state_gate, 1}), unary(enter(any(), true))})});
      count.node->inputs[1] =
          g.Op("NextIteration", {g.Op("AddV2", {{count_gate, 1}, enter(g.Constant(F32({}, {1})), true)})});
      return g.Op("Exit", {{state_gate, 0}});
    };
    for (int step = 0; step < 12; ++step) {
      const int64_t kind = dice.Between(0, 9);
      if (kind == 0) {
        Node* gate = g.Op("Switch", {any(), choice}).node;
        values.push_back(g.Op("Merge", {unary({gate, 0}), g.Op("Sub", {unary({gate, 1}), any()})}));
      } else if (kind == 1) {
        values.push_back(loop(Cat("loop", step)));
      } else {
        values.push_back(After(dice.OneIn(5) ? any().node : nullptr,
                               kind < 6 ? unary(any()) : g.Op("Sub", {any(), any()})));
      }
    }
    g.Fetch(values.back());
    g.Fetch(any());
    const Split split(g, g.FedShapes());
    parts += split.parts;
    const std::vector<Tensor> actual = split.Run(feeds);
    for (size_t index = 0; const Tensor& expected : g.Run())
      ASSERT_TRUE(TensorsMatch(actual[index++], expected, 1e-4)) << seed;
  }
  EXPECT_GT(parts, 300);
}

TEST(Offload, NoGraphCanMakeAPartOfItsOwn) {
  EXPECT_TRUE(Fails(
      [] {
        RunOp("_RunnelOffloaded", {Noise({1}, 1)}, {{"Tout", TypeList({DType::kFloat})}});
      },
      Code::kFailedPrecondition, "nothing was offloaded"));
}

TEST(Hexagon, ADeadProcessFailsOneStep) {
  if (!HasHexagon()) GTEST_SKIP() << "it needs clang-19, lld-19 and qemu-user";
  GraphBuilder g;
  const Tensor x = F32({2}, {-1, 2});
  g.Fetch(g.Op("Relu", {g.Feed(x)}));
  const Split split(g, g.FedShapes(), "hexagon");
  const auto signal_device = [](int signal) {
    pid_t child = 0;
    std::ifstream(Cat("/proc/self/task/", gettid(), "/children")) >> child;
    ASSERT_GT(child, 0);
    kill(child, signal);
  };
  EXPECT_TRUE(TensorsMatch(split.Run({x})[0], F32({2}, {0, 2})));
  signal_device(SIGKILL);
  EXPECT_TRUE(Fails([&] { split.Run({x}); }, Code::kUnavailable, "qemu-hexagon, died: it got the signal 9"));
  EXPECT_TRUE(TensorsMatch(split.Run({x})[0], F32({2}, {0, 2})));

  signal_device(SIGSTOP);
  const auto step = std::make_shared<Step>();
  const OperationDeadline deadline(std::chrono::milliseconds(50), {step, &step->cancellation});
  EXPECT_TRUE(Fails([&] { split.Run({x}, step); }, Code::kDeadlineExceeded, "over 50 ms"));
  EXPECT_TRUE(TensorsMatch(split.Run({x})[0], F32({2}, {0, 2})));
}

}  // namespace
}  // namespace runnel::test
