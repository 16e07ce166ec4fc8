#include <future>
#include <thread>

#include "compiler/program.h"
#include "support/op_harness.h"
#include "support/specs.h"

namespace runnel::test {
namespace {

std::vector<Tensor> RunGraph(Graph graph, std::vector<Tensor> feeds = {}, bool optimize = false) {
  return Program(std::move(graph), std::make_shared<Device>(),
                 {.rewrites = optimize ? RewriteConfig::Default() : RewriteConfig()})
      .Run(std::make_shared<Step>(), std::move(feeds));
}

std::vector<NodeSpec> Branches() {
  return {Op("p", "Placeholder", {}, {{"dtype", DType::kBool}}),
          Const("x", 6),
          Op("switch", "Switch", {"x", "p"}),
          Op("no", "Neg", {"switch:0"}),
          Op("yes", "Square", {"switch:1"}),
          Const("guarded", 9, {"^yes"}),
          Op("merge", "Merge", {"no", "yes"}),
          Op("merge_guarded", "Merge", {"guarded", "no"}),
          Op("trigger", "ControlTrigger", {"^yes"}),
          Const("triggered", 4, {"^trigger"})};
}

TEST(Dataflow, DeadnessFollowsDataAndControlEdges) {
  for (const bool optimize : {false, true}) {
    for (const auto& [p, expected] : {std::pair(true, std::vector{36, 1, 9, 4}), {false, {-6, 0, -6, 4}}}) {
      const auto results = RunGraph(Lowered(Branches(), {"merge", "merge:1", "merge_guarded", "triggered"}),
                                    {Tensor::Scalar(p)}, optimize);
      for (size_t i = 0; i < expected.size(); ++i) EXPECT_EQ(results[i].scalar<int32_t>(), expected[i]);
    }
    EXPECT_TRUE(Fails([&] { RunGraph(Lowered(Branches(), {"guarded"}), {Tensor::Scalar(false)}, optimize); },
                      Code::kInvalidArgument, "branch that was not taken"));
  }
}

// Counts from 0 in steps of `stride` until it reaches 10.
std::vector<NodeSpec> Loop(int32_t stride) {
  const Attrs constant{{"frame_name", Str("loop")}, {"is_constant", true}};
  return {Const("zero", 0),
          Const("ten", 10),
          Const("stride", stride),
          Op("enter", "Enter", {"zero"}, {{"frame_name", Str("loop")}}),
          Op("limit", "Enter", {"ten"}, constant),
          Op("step", "Enter", {"stride"}, constant),
          Op("merge", "Merge", {"enter", "next"}),
          Op("less", "Less", {"merge", "limit"}),
          Op("cond", "LoopCond", {"less"}),
          Op("switch", "Switch", {"merge", "cond"}),
          Op("add", "AddV2", {"switch:1", "step"}),
          Op("next", "NextIteration", {"add"}),
          Op("exit", "Exit", {"switch"})};
}

TEST(Dataflow, RunsAFrame) {
  for (const bool optimize : {false, true}) {
    EXPECT_EQ(RunGraph(Lowered(Loop(3), {"exit"}), {}, optimize)[0].scalar<int32_t>(), 12);
  }
}

TEST(Dataflow, FramesNestToALimit) {
  const auto nested = [](int depth) {
    std::vector<NodeSpec> nodes = {Const("x", 7)};
    for (int level = 0; level < depth; ++level)
      nodes.push_back(Op(Cat("in", level), "Enter", {nodes.back().name}, {{"frame_name", Str(Cat(level))}}));
    for (int level = 0; level < depth; ++level)
      nodes.push_back(Op(Cat("out", level), "Exit", {nodes.back().name}));
    return RunGraph(Lowered(nodes, {nodes.back().name}))[0].ToInt();
  };
  EXPECT_EQ(nested(256), 7);
  EXPECT_TRUE(Fails([&] { nested(257); }, Code::kInvalidArgument, "nests loops more than 256 deep"));
}

TEST(Dataflow, CancellationEndsAnEndlessLoop) {
  const Program program(Lowered(Loop(0), {"exit"}), std::make_shared<Device>(), {});
  const auto step = std::make_shared<Step>();
  const std::jthread canceller([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    step->cancellation.Cancel(Aborted("enough").status());
  });
  EXPECT_TRUE(Fails([&] { program.Run(step, {}); }, Code::kAborted, "enough"));
}

TEST(Dataflow, NamesTheBadNode) {
  std::vector<NodeSpec> mixed_frames = Loop(1);
  mixed_frames.push_back(Op("culprit", "AddV2", {"add", "ten"}));
  const std::vector<std::pair<std::vector<NodeSpec>, Code>> cases = {
      {{Op("culprit", "Neg", {"nowhere"})}, Code::kInvalidArgument},
      {{Const("x", 1), Op("culprit", "Neg", {"x:1"})}, Code::kInvalidArgument},
      {{Const("x", 1), Op("culprit", "AddV2", {"x"})}, Code::kInvalidArgument},
      {{Const("x", Tensor::Scalar(1.0F)), Op("culprit", "Neg", {"x"})}, Code::kInvalidArgument},
      {{Const("x", 1), Op("culprit", "Neg", {"x"}, {{"T", Int(3)}})}, Code::kInvalidArgument},
      {{Op("culprit", "Neg", {"culprit"})}, Code::kInvalidArgument},
      {{Const("x", 1), Op("culprit", "Exit", {"x"})}, Code::kInvalidArgument},
      {{Const("x", 0), Op("culprit", "FloorDiv", {"x", "x"})}, Code::kInvalidArgument},
      {{Op("culprit", "NoSuchOp")}, Code::kUnimplemented},
      {mixed_frames, Code::kInvalidArgument},
  };
  for (const auto& bad : cases) {
    for (const bool optimize : {false, true}) {
      EXPECT_TRUE(
          Fails([&] { RunGraph(Lowered(bad.first, {"culprit"}), {}, optimize); }, bad.second, "culprit"))
          << bad.first.back().op;
    }
  }
}

TEST(Dataflow, ListsEveryMissingOp) {
  const auto run = [] { RunGraph(Lowered({Op("a", "First"), Op("b", "Second", {"a"})}, {"b"})); };
  EXPECT_TRUE(Fails(run, Code::kUnimplemented, "First"));
  EXPECT_TRUE(Fails(run, Code::kUnimplemented, "Second"));
}

TEST(Dataflow, LeavesFeedsAndConstantsUnchanged) {
  const Tensor fed = I32({5}, {1, 2, 3, 4, 5});
  const Program program(Lowered({Op("x", "Placeholder"), Const("c", fed.Clone()), Op("n", "Neg", {"c"}),
                                 Op("m", "Mul", {"x", "n"}), Op("y", "AddV2", {"m", "m"})},
                                {"y", "m"}),
                        std::make_shared<Device>(), {});
  for (int step = 0; step < 2; ++step) {
    const auto results = program.Run(std::make_shared<Step>(), {fed});
    EXPECT_TRUE(TensorsMatch(results[0], I32({5}, {-2, -8, -18, -32, -50})));
    EXPECT_TRUE(TensorsMatch(results[1], I32({5}, {-1, -4, -9, -16, -25})));
  }
}

TEST(Functions, RecurseToALimit) {
  const Attrs branches{{"then_branch", FunctionAttr{"more"}},
                       {"else_branch", FunctionAttr{"same"}},
                       {"Tin", TypeList({DType::kInt32})},
                       {"Tout", TypeList({DType::kInt32})}};
  const std::vector<FunctionSpec> functions = {
      Function("sum", {"n"}, {Op("if", "If", {"n", "n"}, branches)}, {"if:output:0"}),
      Function("same", {"n"}, {}, {"n"}),
      Function("more", {"n"},
               {Const("one", 1), Op("fewer", "Sub", {"n", "one:output:0"}), Op("rest", "sum", {"fewer:z:0"}),
                Op("total", "AddV2", {"n", "rest:result0:0"})},
               {"total:z:0"})};
  const Program program(Lowered({Op("n", "Placeholder"), Op("y", "sum", {"n"})}, {"y"}, functions),
                        std::make_shared<Device>(), {});
  const auto sum = [&](int32_t n) {
    return program.Run(std::make_shared<Step>(), {Tensor::Scalar(n)})[0].ToInt();
  };
  EXPECT_EQ(sum(100), 5050);
  EXPECT_TRUE(Fails([&] { sum(-1); }, Code::kResourceExhausted, "nest more than"));
  EXPECT_EQ(sum(4), 10);
}

TEST(Steps, RunAtOnceOnOneVariable) {
  const auto device = std::make_shared<Device>();
  const auto program = [&](const std::string& update) {
    return Program(Lowered({Op("v", "VarHandleOp", {}, {{"shape", PartialShape()}}),
                            Const("ones", I32({6}, {1, 1, 1, 1, 1, 1})), Op("update", update, {"v", "ones"}),
                            Op("read", "ReadVariableOp", {"v", "^update"})},
                           {"read"}),
                   device, {});
  };
  const Program add = program("AssignAddVariableOp");
  EXPECT_TRUE(
      Fails([&] { add.Run(std::make_shared<Step>(), {}); }, Code::kFailedPrecondition, "uninitialized"));
  const Tensor first = program("AssignVariableOp").Run(std::make_shared<Step>(), {})[0];
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int step = 0; step < 500; ++step) add.Run(std::make_shared<Step>(), {});
    });
  }
  threads.clear();
  EXPECT_EQ(add.Run(std::make_shared<Step>(), {})[0].ToInts(), std::vector<int64_t>(6, 2002));
  EXPECT_EQ(first.ToInts(), std::vector<int64_t>(6, 1));
}

TEST(Freezing, KeepsTheVariablesThatAreWritten) {
  const auto device = std::make_shared<Device>();
  const auto graph = [](const std::string& update) {
    const Attrs attrs{{"shape", PartialShape()}};
    return std::vector{Op("fixed", "VarHandleOp", {}, attrs),
                       Op("count", "VarHandleOp", {}, attrs),
                       Const("five", 5),
                       Op("set", "AssignVariableOp", {"fixed", "five"}),
                       Op("step", "ReadVariableOp",
                          update == "AssignVariableOp" ? std::vector<std::string>{"fixed", "^set"}
                                                       : std::vector<std::string>{"fixed"}),
                       Op("update", update, {"count", "step"}),
                       Op("y", "ReadVariableOp", {"count", "^update"})};
  };
  Program(Lowered(graph("AssignVariableOp"), {"y"}), device, {}).Run(std::make_shared<Step>(), {});
  const Program program(Lowered(graph("AssignAddVariableOp"), {"y"}), device, {.freezing = Freezing::kTake});
  for (const int64_t expected : {10, 15})
    EXPECT_EQ(program.Run(std::make_shared<Step>(), {})[0].ToInt(), expected);
}

}  // namespace
}  // namespace runnel::test
