#include <optional>
#include <thread>

#include "ops/all_ops.h"
#include "runtime/executable.h"
#include "support/graph_builder.h"
#include "support/threads.h"

namespace runnel::test {
namespace {

std::optional<Meeting> meeting;
std::thread::id caller;

// Meet passes its input on once its twin has come too. Stay fails on any thread but the caller's.
const OpRegistry& BranchOps() {
  static const OpRegistry ops = [] {
    OpRegistry made;
    for (const std::string_view text : AllOps().SignatureTexts()) {
      if (IsOneOf(ParseSignature(text).name, {"_Arg", "_Retval"})) made.Declare(text);
    }
    const auto meet = +[](KernelContext& c) {
      Require(meeting->Attend(), "the branches ran one after another");
      // Or it would be found too cheap to share.
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      c.SetOutput(0, c.input(0));
    };
    const auto stay = +[](KernelContext& c) {
      Require(std::this_thread::get_id() == caller, "it left its caller");
      c.SetOutput(0, c.input(0));
    };
    made.Add("Meet(x: float) -> (y: float)", meet);
    made.Add("Stay(x: float) -> (y: float)", stay);
    made.Add("stateful StayWithState(x: float) -> (y: float)", stay);
    made.Add(
        "Pass(x: float) -> (y: float)", +[](KernelContext& c) { c.SetOutput(0, c.TakeInput(0)); });
    made.Add(
        "Fail(x: float) -> (y: float)", +[](KernelContext& /*c*/) { throw Aborted("as asked"); });
    return made;
  }();
  return ops;
}

// Each branch is a chain of ops from the one argument to a result of its own.
Executable PlanBranches(const std::vector<std::vector<std::string>>& branches, bool counts_inputs) {
  Graph graph;
  const auto port = [](size_t index) {
    return Attrs{{"T", DType::kFloat}, {"index", Int(static_cast<int64_t>(index))}};
  };
  Node* const x = graph.Add("x", "_Arg", {}, port(0));
  for (const std::vector<std::string>& branch : branches) {
    Node* last = x;
    for (const std::string& op : branch) last = graph.Add(Cat(op, graph.size()), op, {{last}}, {});
    graph.targets.push_back(
        graph.Add(Cat("y", graph.size()), "_Retval", {{last}}, port(graph.targets.size())));
  }
  return {std::move(graph),
          BranchOps(),
          std::make_shared<Device>(),
          nullptr,
          {.always_count_inputs = counts_inputs}};
}

TEST(Branches, RunSideBySideFromTheFirstStepOn) {
  const ScopedThreads scope(3);
  const Tensor x = Noise({1 << 16}, 1);
  for (const bool counts_inputs : {false, true}) {
    const Executable executable =
        PlanBranches({{"Meet", "Pass"}, {"Pass", "Meet"}, {"Pass", "Pass", "Meet", "Pass"}}, counts_inputs);
    for (int step = 0; step < 30; ++step) {
      meeting.emplace(3);
      for (const Tensor& y : executable.Run(std::make_shared<Step>(), {x})) ASSERT_EQ(y.raw(), x.raw());
    }
  }
}

TEST(Branches, LeaveCheapOpsAndStateWithTheCaller) {
  const ScopedThreads scope(4);
  caller = std::this_thread::get_id();
  const std::vector<std::string> cheap(50, "Stay");
  EXPECT_EQ(PlanBranches({cheap, cheap, cheap}, false).Run(std::make_shared<Step>(), {Noise({8}, 1)}).size(),
            3);
  const std::vector<std::string> stateful(50, "StayWithState");
  EXPECT_EQ(
      PlanBranches({stateful, stateful}, false).Run(std::make_shared<Step>(), {Noise({1 << 16}, 1)}).size(),
      2);
}

TEST(Branches, BlameTheNodeThatFailedOnWhicheverThread) {
  const ScopedThreads scope(2);
  for (const bool counts_inputs : {false, true}) {
    const Executable executable = PlanBranches({{"Meet", "Pass"}, {"Meet", "Fail"}}, counts_inputs);
    for (int step = 0; step < 3; ++step) {
      meeting.emplace(2);
      EXPECT_TRUE(Fails([&] { executable.Run(std::make_shared<Step>(), {Noise({1 << 16}, 1)}); },
                        Code::kAborted, "(op Fail): as asked"));
    }
  }
}

TEST(Threads, DoNotChangeABit) {
  const Attrs same = {{"strides", IntList({1, 1, 1, 1})}, {"padding", Str("SAME")}};
  const auto run = [&](int threads) {
    const ScopedThreads scope(threads);
    GraphBuilder g;
    const Tensor image = Noise({3, 40, 40, 32}, 1);
    const Endpoint x = g.Feed(image);
    const Endpoint rows = g.Feed(image.Reshaped({24, 6400}));
    const Endpoint filter = g.Constant(Noise({3, 3, 32, 32}, 2));
    Attrs any = same;
    any.Set("_any_algorithm", true);
    g.Fetch(g.Op("Tanh", {g.Op("Conv2D", {x, filter}, any)}));
    g.Fetch(g.Op("Conv2DBackpropFilter", {x, g.Constant(I32({4}, {3, 3, 32, 32})), x}, same));
    g.Fetch(g.Op("DepthwiseConv2dNativeBackpropFilter", {x, g.Constant(I32({4}, {3, 3, 32, 1})), x}, same));
    g.Fetch(g.Op("MatMul", {rows, rows}, {{"transpose_b", true}}));
    g.Fetch(g.Op("Softmax", {g.Op("Sin", {rows})}));
    for (const Tensor& axes : {I32({4}, {0, 1, 2, 3}), I32({3}, {0, 1, 2})})
      g.Fetch(g.Op("Sum", {x, g.Constant(axes)}));
    return g.Run();
  };
  const std::vector<Tensor> alone = run(1);
  for (const int threads : {2, 3, 64}) {
    const std::vector<Tensor> shared = run(threads);
    for (size_t index = 0; index < alone.size(); ++index)
      EXPECT_TRUE(TensorsMatch(shared[index], alone[index], 0)) << threads << ", result " << index;
  }
}

}  // namespace
}  // namespace runnel::test
