#include <gmock/gmock.h>

#include "base/cores.h"
#include "formats/tensor_proto.h"
#include "proto/master.pb.h"
#include "support/process_use.h"
#include "test_worker.h"

namespace runnel::test {
namespace {

using ::testing::HasSubstr;

// Task 0 is the master. Only it knows its peer's address, so tensors flow from task 1 to task 0.
class Master : public ::testing::Test {
 protected:
  static std::string Float() { return AttrText("T", "type: DT_FLOAT"); }

  // y = -x on task 1, then z = -y on task 0.
  std::string Graph() const {
    return Cat("graph_def { ", master.Node("x", "Placeholder", AttrText("dtype", "type: DT_FLOAT")),
               peer.Node("y", "Neg", "input: 'x'" + Float()), master.Node("z", "Neg", "input: 'y'" + Float()),
               "} ");
  }

  // Returns the field with which a request names the session.
  std::string Open(const std::string& config = "") {
    proto::CreateSessionResponse response;
    master.Start("CreateSession", Cat(Graph(), "config { ", config, " }")).Get(response);
    return Cat("session_handle: '", response.session_handle(), "' ");
  }

  float Step(const std::string& session, const std::string& rest = "fetch: 'z'") {
    proto::RunStepResponse response;
    master.Start("RunStep", Cat(session, kFeed, rest)).Get(response);
    return TensorFromProto(response.tensor(0).tensor()).scalar<float>();
  }

  static constexpr char kFeed[] = "feed { name: 'x' tensor { dtype: DT_FLOAT float_val: 3 } } ";
  TestWorker peer{1};
  TestWorker master{0, peer.server->address()};
};

TEST_F(Master, RunsStepsAndCallablesAcrossTasks) {
  const std::string session = Open();
  EXPECT_EQ(Step(session), 3);
  master.Call("ExtendSession",
              Cat(session, "graph_def { ", peer.Node("w", "Square", "input: 'y'" + Float()), "}"));
  EXPECT_EQ(Step(session, "fetch: 'w'"), 9);

  master.Call("MakeCallable", session + "options { feed: 'x' fetch: ['y', 'w', 'y'] }");
  proto::RunCallableResponse response;
  master.Start("RunCallable", session + "feed { dtype: DT_FLOAT float_val: 2 }").Get(response);
  std::vector<float> values;
  for (const auto& fetch : response.fetch()) values.push_back(TensorFromProto(fetch).scalar<float>());
  EXPECT_EQ(values, std::vector<float>({-2, 4, -2}));
}

TEST_F(Master, AConstantUnderAHundredFetchSetsIsHeldOnce) {
  const std::string session = Open();
  const auto constant = [&](const std::string& name, int rows, int value) {
    const std::string tensor = Cat("tensor { dtype: DT_FLOAT tensor_shape { dim { size: ", rows,
                                   " } dim { size: 1450 } } float_val: [1, ", value, "] }");
    return master.Node(name, "Const", AttrText("dtype", "type: DT_FLOAT") + AttrText("value", tensor));
  };
  std::string nodes = Cat(constant("weights", 1450, 2), constant("ones", 16, 1),
                          master.Node("rows", "Mul", "input: ['ones', 'x']" + Float()));
  for (int index = 0; index < 100; ++index)
    nodes += master.Node(Cat("product", index), "MatMul", "input: ['rows', 'weights']" + Float());
  const int64_t before = AllocatedBytes();
  master.Call("ExtendSession", Cat(session, "graph_def { ", nodes, "}"));
  for (int index = 0; index < 100; ++index) {
    proto::RunStepResponse response;
    master.Start("RunStep", Cat(session, kFeed, "fetch: 'product", index, "'")).Get(response);
    ASSERT_EQ(TensorFromProto(response.tensor(0).tensor()).span<float>().back(), 3 * 2 * 1450);
  }
  EXPECT_LT(AllocatedBytes() - before, 100 << 20);
}

TEST_F(Master, WorkersDropTheGraphsOfEvictedStepsButNotOfCallables) {
  const std::string session = Open();
  master.Call("MakeCallable", session + "options { feed: 'x' fetch: ['y', 'z'] }");
  master.Call("MakeCallable", session + "options { feed: 'x' fetch: ['z', 'y'] }");
  const auto fetches = [](int number) {
    std::string fields = "fetch: 'y' ";
    for (int bit = 0; bit < 11; ++bit) fields += (number >> bit & 1) != 0 ? "target: 'y' " : "target: 'y:0' ";
    return fields;
  };
  for (int number = 0; number < 1100; ++number) ASSERT_EQ(Step(session, fetches(number)), -3);
  EXPECT_TRUE(Eventually([&] { return peer.server->Describe().sessions(0).graphs() == 1024 + 2; }));
  EXPECT_EQ(Step(session, fetches(0)), -3);
  master.Call("RunCallable", session + "handle: 1 feed { dtype: DT_FLOAT float_val: 2 }");
}

TEST_F(Master, RefusesWithStocksCodesAndGoesOn) {
  const std::string session = Open();
  const std::string frozen = Open("experimental { optimize_for_static_graph: true }");
  const std::string unknown = "session_handle: 'none' ";
  Step(session, "fetch: 'z' request_id: 5");
  const std::vector<std::tuple<std::string, std::string, Code, std::string>> cases = {
      {"RunStep", unknown, Code::kAborted, "'none'"},
      {"CloseSession", unknown, Code::kAborted, "'none'"},
      {"ListDevices", unknown, Code::kInvalidArgument, "'none'"},
      {"RunStep", Cat(session, kFeed, "fetch: 'z' request_id: 5"), Code::kAborted, "twice"},
      {"RunStep", session, Code::kInvalidArgument, "nothing to run"},
      {"RunStep", session + "fetch: 'zz'", Code::kNotFound, "'z'"},
      {"RunStep", session + "fetch: 'z:1'", Code::kInvalidArgument, "node 'z'"},
      {"RunStep", session + "fetch: 'z'", Code::kInvalidArgument, "must feed"},
      {"RunStep", Cat(session, kFeed, "fetch: 'x'"), Code::kInvalidArgument, "both fed and fetched"},
      {"RunStep", session + "fetch: 'z' feed { name: 'x' tensor { dtype: DT_INT32 } }",
       Code::kInvalidArgument, "must be float"},
      {"RunStep", session + "partial_run_handle: '9'", Code::kInvalidArgument, "partial run '9'"},
      {"RunCallable", session + "handle: 9", Code::kInvalidArgument, "callable 9"},
      {"ExtendSession", session + "current_graph_version: 4", Code::kAborted, "version"},
      {"ExtendSession", session + Graph(), Code::kInvalidArgument, "two nodes"},
      {"ExtendSession", session + "graph_def { node { name: 'n' op: 'NoOp' device: '/gpu:0' } }",
       Code::kInvalidArgument, "node 'n'"},
      {"ExtendSession", frozen, Code::kFailedPrecondition, "optimize_for_static_graph"},
      {"CreateSession", Graph() + "config { device_filters: '/task:0' }", Code::kInvalidArgument, "node 'y'"},
      {"CreateSession", "config { cluster_def { job { name: 'a' tasks { value: 'b:1' } } } }",
       Code::kInvalidArgument, "master's address"},
  };
  for (const auto& row : cases) {
    const auto call = [&] { master.Call(std::get<0>(row), std::get<1>(row)); };
    EXPECT_TRUE(Fails(call, std::get<2>(row), std::get<3>(row))) << std::get<1>(row);
  }
  EXPECT_EQ(Step(session), 3);
}

TEST_F(Master, NamesATaskThatIsLostOrAbsent) {
  const std::string session = Open();
  Step(session);
  peer.server.reset();
  EXPECT_TRUE(Fails([&] { Step(session); }, Code::kUnavailable, "/job:w/replica:0/task:1"));
  const auto wait = [&] { Step(Open(), "fetch: 'z' options { timeout_in_ms: 20 }"); };
  EXPECT_TRUE(Fails(wait, Code::kDeadlineExceeded, "waiting for /job:w/replica:0/task:1"));
  EXPECT_TRUE(Fails([&] { Step(Open("operation_timeout_in_ms: 500")); }, Code::kDeadlineExceeded,
                    "waiting for /job:w/replica:0/task:1"));
}

TEST_F(Master, SharingDevicesNeedsEveryTask) {
  peer.server.reset();
  for (const char* config : {"", "share_cluster_devices_in_session: true",
                             "experimental { share_cluster_devices_in_session: true }"}) {
    proto::CreateSessionResponse opened;
    master
        .Start("CreateSession", Cat("graph_def {", master.Constant("c", 1),
                                    "} config { operation_timeout_in_ms: 500 ", config, "}"))
        .Get(opened);
    const Status status = Capture(
        [&] { master.Call("RunStep", Cat("session_handle: '", opened.session_handle(), "' fetch: 'c'")); });
    EXPECT_EQ(status.code(), *config == '\0' ? Code::kOk : Code::kDeadlineExceeded) << config;
  }
}

TEST(Devices, FollowTheNumaNodesOnRequest) {
  ServerOptions options;
  options.config.mutable_experimental()->set_use_numa_affinity(true);
  TestWorker task(0, "127.0.0.1:1", options);
  proto::GetStatusResponse status;
  task.Start("GetStatus", "").Get(status);
  std::vector<int> nodes;
  for (const auto& device : status.device_attributes()) nodes.push_back(device.locality().numa_node());
  EXPECT_EQ(nodes, NumaNodes());
  const std::string graph = task.Register(task.Constant("c", 4) + task.Send("edge", "c"));
  EXPECT_EQ(task.Run(Cat(graph, "recv_key: ", task.Key("edge"))).scalar<float>(), 4);
}

TEST_F(Master, TracesWhateverStepsRunMeanwhile) {
  const std::string session = Open();
  Cancellation stop;
  Pending tracing = master.Start(
      "Tracing", "options { duration: 600 use_step_profiler: true use_kernel_profiler: true }", &stop);
  proto::LoggingResponse log;
  for (int tries = 0; tries < 1000 && log.step().empty(); ++tries) {
    Step(session);
    master.Start("Logging", "").Get(log);
  }
  for (const char* name : {"RunGraph", "z = Neg(", "RecvTensor"})
    EXPECT_THAT(log.DebugString(), HasSubstr(name));
  stop.Cancel(absl::CancelledError("enough"));
  EXPECT_TRUE(Fails([&] { tracing.Get(); }, Code::kCancelled, "enough"));

  peer.Call("Tracing", "options { duration: 0.001 }");
  Step(session);
  peer.Start("Logging", "").Get(log);
  EXPECT_EQ(log.step_size(), 0);
  const auto trace = [&](const char* options) {
    return [this, options] { peer.Call("Tracing", Cat("options {", options, "}")); };
  };
  EXPECT_TRUE(Fails(trace("duration: 1 use_gpu_profiler: true"), Code::kFailedPrecondition, "no GPU"));
  EXPECT_TRUE(Fails(trace("duration: nan"), Code::kInvalidArgument, "duration"));
}

}  // namespace
}  // namespace runnel::test
