#include <future>
#include <set>

#include "compiler/program.h"
#include "compiler/session_graph.h"
#include "graph/device_name.h"
#include "ops/all_ops.h"
#include "runtime/mailbox.h"
#include "support/program_generator.h"

namespace runnel::test {
namespace {

constexpr char kHere[] = "/job:w/replica:0/task:0/device:CPU:0";
constexpr char kBeside[] = "/job:w/replica:0/task:0/device:CPU:1";
constexpr char kOther[] = "/job:w/replica:0/task:1/device:CPU:0";
constexpr char kPs[] = "/job:ps/replica:0/task:0/device:CPU:0";

std::vector<PlacedDevice> Devices() { return {{kHere, 1}, {kBeside, 1}, {kPs, 2}, {kOther, 3}}; }

NodeSpec On(std::string device, NodeSpec node) {
  node.device = std::move(device);
  return node;
}

NodeSpec Handle(const std::string& name) { return Op(name, "VarHandleOp", {}, {{"shape", PartialShape()}}); }
NodeSpec Beside(const std::string& other) {
  return Op("n", "NoOp", {}, {{"_class", StringList({"loc:@" + other})}});
}

std::string DeviceOf(const std::string& name, SessionGraph& graph) {
  for (const Partition& partition : graph.Plan({.targets = {name}}, Devices()).partitions) {
    for (const NodeSpec& node : partition.graph.nodes) {
      if (node.name == name) return node.device;
    }
  }
  return "nowhere";
}

std::string Place(std::vector<NodeSpec> nodes, bool is_soft = false) {
  SessionGraph graph({.distribution = {.placer = {.is_soft = is_soft}}});
  graph.Extend({std::move(nodes)});
  return DeviceOf("n", graph);
}

TEST(DeviceNames, AreReadInEverySpelling) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", ""},
      {kPs, kPs},
      {"/cpu:1", "/device:CPU:1"},
      {"/task:2/job:a_1/GPU:*/", "/job:a_1/task:2/device:GPU:*"},
      {"/job:*/device:TPU", "/device:TPU:*"},
  };
  for (const auto& [text, canonical] : cases) EXPECT_EQ(ToString(DeviceName::Parse(text)), canonical);
  for (const char* text :
       {"job:a", "/job:", "/job:a-b", "/task:-1", "/task:x", "/tpu:0", "/device:CPU:0:0", "/a"}) {
    EXPECT_TRUE(Fails([&] { DeviceName::Parse(text); }, Code::kInvalidArgument, text));
  }
}

TEST(Placer, HonoursRequestsStateAndNeighbours) {
  const NodeSpec read = Op("n", "ReadVariableOp", {"v"});
  const std::vector<std::pair<std::vector<NodeSpec>, std::string>> cases = {
      {{Op("n", "NoOp")}, kHere},
      {{On("/job:ps", Op("n", "NoOp"))}, kPs},
      {{On("/task:1", Op("n", "NoOp"))}, kOther},
      {{On("/cpu:1", Op("n", "NoOp"))}, kBeside},
      {{On(kPs, Handle("v")), On(kOther, read)}, kPs},
      {{Handle("n"), On(kOther, Op("unneeded", "ReadVariableOp", {"n"}))}, kOther},
      {{On(kPs, Op("a", "NoOp")), Beside("a")}, kPs},
      {{Const("n", 1), On(kPs, Op("a", "Neg", {"n"}))}, kPs},
      {{On(kPs, Const("a", 1)), Op("n", "Shape", {"a"})}, kPs},
  };
  for (const auto& [nodes, device] : cases) EXPECT_EQ(Place(nodes), device);
  EXPECT_EQ(Place({On("/job:ps/gpu:3", Op("n", "NoOp"))}, true), kPs);
}

TEST(Placer, NamesWhatItCannotPlace) {
  const std::vector<std::pair<std::vector<NodeSpec>, std::string>> cases = {
      {{On("/gpu:0", Op("n", "NoOp"))}, "allow_soft_placement"},
      {{On("/job:none", Op("n", "NoOp"))}, "device_filters"},
      {{On("nonsense", Op("n", "NoOp"))}, "not a device name"},
      {{On(kPs, Op("a", "NoOp")), On(kHere, Beside("a"))}, "colocated"},
  };
  for (const auto& entry : cases) {
    for (const std::string& phrase : {entry.second, std::string("node 'n'")}) {
      EXPECT_TRUE(Fails([&] { Place(entry.first); }, Code::kInvalidArgument, phrase));
    }
  }
}

TEST(SessionGraph, KeepsStateInPlaceAndRefusesABadExtensionWhole) {
  SessionGraph graph;
  graph.Extend({{Handle("v")}});
  EXPECT_EQ(DeviceOf("v", graph), kHere);
  EXPECT_TRUE(Fails([&] { graph.Extend({{Op("n", "NoOp"), Handle("v")}}); }, Code::kInvalidArgument, "'v'"));
  graph.Extend({{On(kPs, Op("n", "ReadVariableOp", {"v"}))}});
  EXPECT_EQ(DeviceOf("n", graph), kHere);
}

// All the tasks of a step, in one process.
class SharedRendezvous : public Rendezvous {
 public:
  void Send(const TransferEdge& edge, FramePosition position, Tensor value) override {
    mailbox->Put(RendezvousKey(edge, position), std::move(value));
  }
  void Receive(const TransferEdge& edge, FramePosition position, Cancellation& cancellation,
               Received done) override {
    mailbox->Take(RendezvousKey(edge, position), 0, cancellation, std::move(done));
  }

  std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();
};

int32_t RunPartitions(const StepPlan& plan, const std::vector<int32_t>& feeds) {
  const auto rendezvous = std::make_shared<SharedRendezvous>();
  std::vector<std::unique_ptr<Program>> programs;
  std::vector<std::future<void>> runs;
  for (const Partition& partition : plan.partitions) {
    std::set<std::string> keys;
    for (const ClientEdge& feed : partition.feeds) {
      EXPECT_TRUE(keys.insert(feed.key).second) << feed.key << " is fed twice";
      rendezvous->mailbox->Put(feed.key, Tensor::Scalar(feeds[feed.index]));
    }
    programs.push_back(Program::FromPartition(partition.graph, std::make_shared<Device>()));
    const auto step = std::make_shared<Step>();
    step->rendezvous = rendezvous;
    runs.push_back(
        std::async(std::launch::async, [step, program = programs.back().get()] { program->Run(step, {}); }));
  }
  for (std::future<void>& run : runs) {
    if (run.wait_for(std::chrono::seconds(30)) != std::future_status::ready) {
      rendezvous->mailbox->Close(absl::DeadlineExceededError("the partitions wait for each other"));
    }
  }
  for (std::future<void>& run : runs) run.get();
  Tensor result;
  Cancellation never;
  for (const Partition& partition : plan.partitions) {
    for (const ClientEdge& fetch : partition.fetches) {
      rendezvous->mailbox->Take(fetch.key, 0, never,
                                [&](const Status&, Tensor value) { result = std::move(value); });
    }
  }
  return result.scalar<int32_t>();
}

TEST(Cutter, CopiesOrListsEveryEdge) {
  Graph whole = Lowered({Op("x", "Placeholder"), Op("before", "NoOp"), Op("gate", "NoOp"), Const("c", 2),
                         Op("a", "Mul", {"x", "c", "^before"}), Op("b", "Neg", {"x"}),
                         Op("d", "Sub", {"a", "x", "^b", "^before"}), Op("y", "Neg", {"d", "^a", "^gate"})},
                        {"y"});
  const std::vector<Node*> nodes = whole.nodes();
  const auto named = [&](const char* name) { return *std::ranges::find(nodes, name, &Node::name); };
  named("c")->controls = {named("gate")};
  const Subgraph cut =
      Cutter(whole, CheckGraph(whole, AllOps())).Cut(std::array{named("a"), named("b"), named("d")});
  EXPECT_EQ(cut.inputs, std::vector{named("b")->inputs[0]});
  EXPECT_EQ(cut.outputs, std::vector{Endpoint{named("d")}});
  EXPECT_EQ(cut.controls, (std::vector{named("gate"), named("before")}));
  EXPECT_EQ(cut.graph.node(2)->controls, std::vector{cut.graph.node(1)});
  ASSERT_EQ(cut.graph.targets.size(), 2);
  EXPECT_EQ(cut.graph.targets[0]->name, "a");
  EXPECT_EQ(cut.graph.targets[1]->op, "_Retval");
}

TEST(Partitions, OfScatteredProgramsAgreeWithPlainCode) {
  int split_plans = 0;
  for (uint32_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(Cat("seed ", seed));
    ProgramGenerator generator(seed);
    const Term main = generator.MakeFunction(3);
    Dice dice(seed);
    const auto library = std::make_shared<FunctionLibrary>();
    for (FunctionSpec& function : generator.functions) {
      for (NodeSpec& node : function.nodes)
        node.device = dice.OneIn(4) ? "" : Devices()[dice.Between(0, 3)].name;
      (*library)[function.signature.name] = function;
    }
    SessionGraph graph({.rewrites = seed % 2 == 0 ? RewriteConfig::Default() : RewriteConfig()});
    graph.Extend({{Op("a", "Placeholder"), Op("b", "Placeholder"), Op("y", main.name, {"a", "b"})}, library});
    const StepPlan plan = graph.Plan({{"a", "b"}, {"y"}}, Devices());
    split_plans += plan.partitions.size() > 1 ? 1 : 0;
    for (int32_t b = 0; b < 4; ++b)
      ASSERT_EQ(RunPartitions(plan, {7 - 3 * b, b}), main.meaning(7 - 3 * b, b));
  }
  EXPECT_GT(split_plans, 100);
}

}  // namespace
}  // namespace runnel::test
