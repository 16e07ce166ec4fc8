#include <gmock/gmock.h>

#include <filesystem>
#include <future>
#include <thread>

#include "base/files.h"
#include "base/memory_limit.h"
#include "cluster/rpc/rpc_server.h"
#include "cluster/test_worker.h"
#include "cluster/transport/channel/channel_client.h"
#include "cluster/transport/rpc_message.h"
#include "formats/tensor_proto.h"
#include "proto/health.pb.h"
#include "proto/master.pb.h"

namespace runnel::test {
namespace {

using ::testing::HasSubstr;
using namespace std::chrono_literals;

// Throws the call's error.
grpc::ByteBuffer CallOnce(const std::string& address, const std::string& method,
                          const google::protobuf::MessageLite& request, Access access = {}) {
  EventLoop loop(std::make_unique<grpc::CompletionQueue>());
  RpcClient client(loop, 60s, std::move(access));
  std::promise<std::pair<Status, grpc::ByteBuffer>> reply;
  client.Call(address, method, EncodeMessage(request), nullptr,
              [&](const Status& status, grpc::ByteBuffer& bytes) {
                reply.set_value({status, bytes});
              });
  const auto [status, bytes] = reply.get_future().get();
  ThrowIfError(status);
  return bytes;
}

void GetStatus(const Server& server, Access access = {}) {
  CallOnce(server.address(), Cat(kWorkerService, "GetStatus"), proto::Empty(), std::move(access));
}

ServerOptions Alone(Access access) {
  return {.cluster = Cluster::FromFlags({"w=127.0.0.1:0"}, "", 0), .access = std::move(access)};
}

TEST(Access, RangesBoundWhoCallsAndWhoIsCalled) {
  const Server closed(Alone({.ranges = AddressRanges({"127.0.0.2"}), .admits_cluster = false}));
  for (const std::string& method : {Cat(kWorkerService, "GetStatus"), std::string(kOpenChannelMethod),
                                    std::string("/grpc.health.v1.Health/Check"),
                                    std::string("/tensorflow.eager.EagerService/StreamingEnqueue")})
    EXPECT_TRUE(Fails([&] { CallOnce(closed.address(), method, proto::Empty()); }, Code::kPermissionDenied,
                      "no calls from 127.0.0.1"));

  const Server elsewhere({.cluster = Cluster::FromFlags({"w=127.0.0.2:0"}, "", 0)});
  TestWorker guarded(0, "127.0.0.1:1", {.access = {.ranges = AddressRanges({"127.0.0.1"})}});
  const std::string config =
      Cat("config { isolate_session_state: true cluster_def { job { name: 'w' tasks { key: 0 value: '",
          guarded.server->address(), "' } tasks { key: 1 value: '", elsewhere.address(),
          "' } } } } target: 'grpc://", guarded.server->address(),
          "' graph_def { node { name: 'n' op: 'NoOp' device: '/job:w/task:1' } }");
  EXPECT_TRUE(Fails([&] { guarded.Call("CreateSession", config); }, Code::kPermissionDenied,
                    "may not connect to " + elsewhere.address()));
  guarded.Call(
      "eager.CreateContext",
      Cat("context_id: 7 server_def { job_name: 'w' cluster { job { name: 'w' tasks { key: 0 value: '",
          guarded.server->address(), "' } tasks { key: 1 value: '", elsewhere.address(),
          "' } } } } cluster_device_attributes { name: '/job:w/replica:0/task:1/device:CPU:0' }"));
  const auto pull = [&] {
    guarded.Call("eager.Enqueue",
                 Cat("context_id: 7 queue { operation { id: -1 name: '_Recv' "
                     "attrs { key: 'tensor_type' value { type: DT_FLOAT } } "
                     "attrs { key: 'tensor_name' value { s: 'edge' } } "
                     "attrs { key: 'send_device' value { s: '/job:w/replica:0/task:1/device:CPU:0' } } "
                     "attrs { key: 'recv_device' value { s: '/job:w/replica:0/task:0/device:CPU:0' } } "
                     "attrs { key: 'send_device_incarnation' value { i: 1 } } } }"));
  };
  EXPECT_TRUE(Fails(pull, Code::kPermissionDenied, "may not connect to " + elsewhere.address()));
  EXPECT_EQ(elsewhere.Describe().calls(0).count(), 0);

  ServerOptions with_ucx = Alone({.ranges = AddressRanges({"127.0.0.1"})});
  with_ucx.channel.allows_ucx = true;
  EXPECT_TRUE(Fails([&] { Server server(with_ucx); }, Code::kInvalidArgument, "UCX cannot check"));
  with_ucx.access.AllowFrom({"0.0.0.0/0"});
  GetStatus(Server(with_ucx));
}

TEST(Access, TlsLetsInOnlyTheAuthoritysOwn) {
  const TemporaryFolder folder;
  const auto identity = [&](const std::string& authority, const std::string& name) {
    EXPECT_EQ(
        std::system(
            Cat("'" RUNNEL_DOCS "/../tools/make_certificates.sh' '", folder / authority, "' ", name).c_str()),
        0);
    return TlsIdentity::Read(folder / Cat(authority, "/", name, ".crt"),
                             folder / Cat(authority, "/", name, ".key"), folder / "ours/ca.crt");
  };
  const Server server(Alone({identity("ours", "127.0.0.1")}));
  const TlsIdentity client = identity("ours", "operator");
  GetStatus(server, {client});
  GetStatus(server, {client, AddressRanges({"127.0.0.1"})});
  EXPECT_TRUE(Fails([&] { GetStatus(server); }, Code::kUnavailable, ""));
  EXPECT_TRUE(Fails(
      [&] {
        GetStatus(server, {TlsIdentity{"", "", client.authority}});
      },
      Code::kUnavailable, ""));
  EXPECT_TRUE(Fails([&] { GetStatus(server, {identity("theirs", "operator")}); }, Code::kUnavailable, ""));
  EXPECT_TRUE(Fails([&] { GetStatus(Server(Alone({client})), {client}); }, Code::kUnavailable, ""));
  EXPECT_TRUE(Fails(
      [&] { TlsIdentity::Read(folder / "ours/ca.key", folder / "ours/ca.key", folder / "ours/ca.crt"); },
      Code::kInvalidArgument, "ca.key' holds no CERTIFICATE"));
}

TEST(Health, KnowsTheServerAndItsServices) {
  const Server server(Alone({}));
  const auto check = [&](const char* service) {
    health::Request request;
    request.set_service(service);
    grpc::ByteBuffer bytes = CallOnce(server.address(), "/grpc.health.v1.Health/Check", request);
    health::Response response;
    DecodeMessage(bytes, response);
    return response.status();
  };
  for (const char* service : {"", "tensorflow.WorkerService", "tensorflow.eager.EagerService"})
    EXPECT_EQ(check(service), health::Response::SERVING);
  EXPECT_TRUE(Fails([&] { check("other"); }, Code::kNotFound, "no such service"));
}

TEST(Expiry, FreesWhatIsIdleAndKeepsWhatIsInUse) {
  TestWorker peer(1, "127.0.0.1:1", {.idle_timeout = 1s});
  TestWorker master(0, peer.server->address(), {.idle_timeout = 1s});
  const auto open = [&](const std::string& nodes) {
    proto::CreateSessionResponse response;
    master.Start("CreateSession", Cat("graph_def { ", nodes, " }")).Get(response);
    return Cat("session_handle: '", response.session_handle(), "' ");
  };
  const std::string floats = AttrText("component_types", "list { type: DT_FLOAT }");
  const std::string queue = master.Node("queue", "FIFOQueueV2", floats) +
                            master.Node("take", "QueueDequeueV2", "input: 'queue'" + floats);
  const std::string left = open(peer.Constant("c", 1));
  const std::string waiting = open(queue + peer.Constant("c", 1));
  master.Disconnect();
  Pending blocked = master.Start("RunStep", waiting + "fetch: 'take'");
  peer.Call("CreateWorkerSession", "session_handle: 'of a dead master'");
  peer.Run(peer.Register(peer.Constant("c", 1) + peer.Send("never fetched", "c")) + "step_id: 5");
  peer.Disconnect();

  ASSERT_TRUE(Eventually([&] {
    return peer.server->Describe().sessions_size() == 1 && peer.server->Describe().open_steps() == 0;
  }));
  ASSERT_TRUE(Eventually([&] {
    return master.server->Describe().sessions_size() == 1 && !master.server->Describe().waits().empty();
  }));
  EXPECT_THAT(master.server->Describe().waits(0).nodes(), HasSubstr("node 'take' (op QueueDequeueV2)"));
  EXPECT_TRUE(
      Fails([&] { master.Call("RunStep", left + "fetch: 'c'"); }, Code::kAborted, "away for too long"));
  master.Call("RunStep", waiting + "fetch: 'c'");

  master.Disconnect();
  EXPECT_TRUE(Eventually([&] {
    return master.server->Describe().sessions().empty() && peer.server->Describe().sessions().empty();
  }));
}

TEST(Expiry, GivesBackTheMemoryOfClientsThatHaveVanished) {
  constexpr int64_t kBytes = 16 << 20;
  TestWorker task(0, "127.0.0.1:1", {.idle_timeout = 2s});
  const std::string floats = AttrText("T", "type: DT_FLOAT");
  const std::string large =
      task.Node("large", "Const",
                AttrText("dtype", "type: DT_FLOAT") +
                    AttrText("value", Cat("tensor { dtype: DT_FLOAT float_val: 1 tensor_shape { dim { size: ",
                                          kBytes / 4, " } } }")));
  const auto holds_a_tensor = [before = MemoryInUse()] { return MemoryInUse() - before > kBytes / 2; };

  proto::CreateSessionResponse session;
  const std::string variable =
      task.Node("v", "VariableV2",
                AttrText("dtype", "type: DT_FLOAT") + AttrText("shape", "shape { unknown_rank: true }")) +
      task.Node("set", "Assign", "input: ['v', 'large']" + floats + AttrText("validate_shape", "b: false"));
  task.Start("CreateSession",
             Cat("graph_def { ", large, variable, " } config { isolate_session_state: true }"))
      .Get(session);
  task.Call("RunStep", Cat("session_handle: '", session.session_handle(), "' target: 'set'"));
  EXPECT_TRUE(holds_a_tensor());
  task.Disconnect();
  EXPECT_TRUE(Eventually([&] { return !holds_a_tensor(); }));

  // Neither this graph nor what it sends belongs to a session.
  const std::string waits = task.Register(task.Receive("fed", task) + task.Send("out", "fed"));
  const std::string left = task.Register(large + task.Node("minus", "Neg", "input: 'large'" + floats) +
                                         task.Send("never fetched", "minus"));
  task.Run(left + "step_id: 3");
  EXPECT_TRUE(holds_a_tensor());
  task.Disconnect();
  Cancellation gives_up;
  Pending blocked = task.Start("RunGraph", waits + "step_id: 1", &gives_up);
  EXPECT_TRUE(Eventually([&] { return !holds_a_tensor(); }));
  EXPECT_TRUE(Fails([&] { task.Run(left + "step_id: 4"); }, Code::kAborted, "register the graph again"));
  gives_up.Cancel(absl::CancelledError("enough"));
  task.Call("DeregisterGraph", waits);
}

TEST(Expiry, SparesAllThatAConnectedClientHas) {
  TestWorker task(0, "127.0.0.1:1", {.idle_timeout = 200ms, .start_timeout = 200ms});
  const std::string graph = task.Constant("c", 1) + task.Send("out", "c");
  task.Call("CreateWorkerSession", "session_handle: 'of a stock master'");
  const std::string in_session = task.Register(graph, "of a stock master");
  const std::string outside = task.Register(graph);

  const std::string floats = AttrText("dtype", "type: DT_FLOAT");
  proto::CreateSessionResponse session;
  task.Start("CreateSession",
             Cat("graph_def { ", task.Node("a", "Placeholder", floats), task.Node("b", "Placeholder", floats),
                 task.Node("minus", "Neg", "input: 'a'" + AttrText("T", "type: DT_FLOAT")),
                 task.Node("sum", "Add", "input: ['minus', 'b']" + AttrText("T", "type: DT_FLOAT")), " }"))
      .Get(session);
  const std::string handle = Cat("session_handle: '", session.session_handle(), "' ");
  proto::PartialRunSetupResponse partial;
  task.Start("PartialRunSetup", handle + "feed: ['a', 'b'] fetch: ['minus', 'sum']").Get(partial);
  const auto run_part = [&](const std::string& feed, const std::string& fetch) {
    proto::RunStepResponse response;
    task.Start("RunStep", Cat(handle, "partial_run_handle: '", partial.partial_run_handle(), "' fetch: '",
                              fetch, "' feed { name: '", feed, "' tensor { dtype: DT_FLOAT float_val: 2 } }"))
        .Get(response);
    return TensorFromProto(response.tensor(0).tensor()).scalar<float>();
  };
  EXPECT_EQ(run_part("a", "minus"), -2);
  // News of another task's failure is no reason for the client to hang up.
  EXPECT_TRUE(Fails(
      [&] {
        task.Call("CreateSession", "graph_def { node { name: 'n' op: 'NoOp' device: '/job:w/task:1' } }");
      },
      Code::kUnavailable, "waiting for"));

  std::this_thread::sleep_for(1s);
  EXPECT_EQ(run_part("b", "sum"), 0);
  for (const std::string& registered : {in_session, outside}) task.Call("DeregisterGraph", registered);
}

TEST(Waits, ATaskOrAStepThatNeverStartsIsGivenUp) {
  TestWorker master(0, "127.0.0.1:1", {.start_timeout = 200ms});
  EXPECT_TRUE(Fails(
      [&] {
        master.Call("CreateSession", "graph_def { node { name: 'n' op: 'NoOp' device: '/job:w/task:1' } }");
      },
      Code::kUnavailable, "waiting for /job:w/replica:0/task:1"));
  EXPECT_TRUE(Fails([&] { master.Call("RecvTensor", "step_id: 4 rendezvous_key: " + master.Key("edge")); },
                    Code::kAborted, "step 4 has not begun"));
}

TEST(Waits, ALongOneIsLoggedWithWhatItIsFor) {
  TestWorker task(0, "127.0.0.1:1", {.long_wait = 100ms});
  const std::string graph = task.Register(task.Receive("fed", task) + task.Send("out", "fed"));
  ::testing::internal::CaptureStderr();
  Cancellation gives_up;
  Pending blocked = task.Start("RunGraph", graph + "step_id: 12", &gives_up);
  EXPECT_TRUE(Eventually([&] { return !task.server->Describe().waits().empty(); }));
  gives_up.Cancel(absl::CancelledError("enough"));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::ContainsRegex("step 12 has waited [0-9]+ s for node 'fed' .op _Recv. from /job:w"));
}

TEST(Waits, ACollectiveWithoutATimeoutIsGivenUp) {
  const auto step = [](const std::string& leader) {
    ServerOptions options{.start_timeout = 200ms};
    options.config.mutable_experimental()->set_collective_group_leader(leader);
    TestWorker task(0, "127.0.0.1:1", options);
    std::string attrs = AttrText("T", "type: DT_FLOAT") + AttrText("merge_op", "s: 'Add'") +
                        AttrText("final_op", "s: 'Id'") + AttrText("subdiv_offsets", "list { i: 0 }");
    for (const char* name : {"group_size", "group_key", "instance_key"}) attrs += AttrText(name, "i: 2");
    proto::CreateSessionResponse session;
    task.Start("CreateSession", Cat("graph_def { ", task.Constant("c", 1),
                                    task.Node("sum", "CollectiveReduce", "input: 'c'" + attrs), " }"))
        .Get(session);
    task.Call("RunStep", Cat("session_handle: '", session.session_handle(), "' fetch: 'sum'"));
  };
  EXPECT_TRUE(
      Fails([&] { step("/job:w/task:0"); }, Code::kDeadlineExceeded,
            "none from /job:w/replica:0/task:1; check that every member runs it, or raise --start-timeout"));
  EXPECT_TRUE(Fails([&] { step("/job:w/task:1"); }, Code::kDeadlineExceeded,
                    "the group leader /job:w/replica:0/task:1"));
}

TEST(OpenCalls, PastTheLimitAreRefusedUntilSomeEnd) {
  constexpr int kLimit = 3;
  RpcServer server("127.0.0.1:0", {}, kLimit);
  server.Serve({{"/test/Wait", [](const auto&) {}},
                {"/test/Answer", [](const auto& call) { call->Reply(EncodeMessage(proto::Empty())); }}},
               {});
  const std::string address = Cat("127.0.0.1:", server.port());
  const auto answer = [&] { CallOnce(address, "/test/Answer", proto::Empty()); };
  Cancellation gives_up;
  RpcClient client(server.loop(), 600s);
  for (int open = 1; open <= kLimit; ++open) {
    answer();
    ASSERT_TRUE(Eventually([&] { return server.CountOpenCalls() == open - 1; }));
    client.Call(address, "/test/Wait", EncodeMessage(proto::Empty()), &gives_up,
                [](const Status&, grpc::ByteBuffer&) {});
    ASSERT_TRUE(Eventually([&] { return server.CountOpenCalls() == open; }));
  }
  EXPECT_TRUE(Fails(answer, Code::kResourceExhausted, "3 calls open already"));
  gives_up.Cancel(absl::CancelledError("enough"));
  ASSERT_TRUE(Eventually([&] { return server.CountOpenCalls() == 0; }));
  answer();
}

TEST(OpenCalls, ThatMeetAStoppingServerAreUnavailable) {
  EventLoop loop(std::make_unique<grpc::CompletionQueue>());
  for (int round = 0; round < 10; ++round) {
    RpcServer server("127.0.0.1:0");
    server.Serve({{"/test/Answer", [](const auto& call) { call->Reply(EncodeMessage(proto::Empty())); }}},
                 {});
    const std::string address = Cat("127.0.0.1:", server.port());
    RpcClient client(loop, 600s);
    std::vector<std::promise<Status>> answers(400);
    std::jthread stopping;
    for (std::promise<Status>& answer : answers) {
      client.Call(address, "/test/Answer", EncodeMessage(proto::Empty()), nullptr,
                  [&](const Status& status, grpc::ByteBuffer&) { answer.set_value(status); });
      if (&answer == &answers[0]) answer.get_future().wait();
      if (&answer == &answers[100]) stopping = std::jthread([&] { server.Stop(); });
    }
    for (std::promise<Status>& answer : std::span(answers).subspan(1)) {
      const Status status = answer.get_future().get();
      EXPECT_TRUE(status.ok() || status.code() == Code::kUnavailable) << status;
    }
    client.Stop();
  }
}

TEST(BadGraphs, AreRefusedByNameOnMasterAndWorkerAlike) {
  TestWorker task;
  const std::string floats = AttrText("T", "type: DT_FLOAT");
  const auto culprit = [&](const std::string& op, const std::string& rest) {
    return task.Node("culprit", op, rest);
  };
  const auto fill = [&](const std::string& sizes) {
    return task.Node(
               "sizes", "Const",
               AttrText("dtype", "type: DT_INT64") +
                   AttrText("value",
                            Cat("tensor { dtype: DT_INT64 tensor_shape { dim { size: 2 } } int64_val: [",
                                sizes, "] }"))) +
           culprit("Fill", "input: 'sizes' input: 'one'" + floats + AttrText("index_type", "type: DT_INT64"));
  };
  const auto recursion = [&](const std::string& op, const std::string& attrs) {
    return Cat(culprit(op, "input: 'one'" + attrs),
               "library { function { signature { name: 'f' input_arg { name: 'x' type: DT_FLOAT } "
               "output_arg { name: 'output' type: DT_FLOAT } } ret { key: 'output' value: 'again:output:0' } "
               "node_def { name: 'again' input: 'x' op: '",
               op, "'", attrs, " } } }");
  };
  const std::string call = AttrText("f", "func { name: 'f' }") + AttrText("Tin", "list { type: DT_FLOAT }") +
                           AttrText("Tout", "list { type: DT_FLOAT }");
  const std::vector<std::pair<std::string, Code>> rows = {
      {culprit("Neg", "input: 'culprit'" + floats), Code::kInvalidArgument},
      {culprit("Neg", "input: 'nowhere'" + floats), Code::kInvalidArgument},
      {culprit("Mul", "input: 'one'" + floats), Code::kInvalidArgument},
      {culprit("NoSuchOp", ""), Code::kUnimplemented},
      {culprit("PyFunc", AttrText("token", "s: 'pyfunc_0'") + AttrText("Tin", "list {}") +
                             AttrText("Tout", "list { type: DT_FLOAT }")),
       Code::kUnimplemented},
      {culprit("CheckNumerics", "input: 'one'" + floats + AttrText("message", "b: true")),
       Code::kInvalidArgument},
      {culprit("Neg", "input: 'one'" + AttrText("T", "i: 3")), Code::kInvalidArgument},
      {culprit("Const",
               AttrText("dtype", "type: DT_FLOAT") + AttrText("value",
                                                              "tensor { dtype: DT_FLOAT tensor_shape { dim { "
                                                              "size: 100 } } tensor_content: '12345678' }")),
       Code::kInvalidArgument},
      {fill("1048576, 1048576"), Code::kResourceExhausted},
      {fill("4294967296, 4294967296"), Code::kInvalidArgument},
      {recursion("f", ""), Code::kResourceExhausted},
      {recursion("PartitionedCall", call), Code::kResourceExhausted},
  };
  for (const auto& [nodes, code] : rows) {
    const std::string graph =
        Cat(task.Constant("one", 1),
            task.Node("sink", "CheckNumerics", Cat("input: 'culprit'", floats, AttrText("message", "s: ''"))),
            nodes);
    EXPECT_TRUE(Fails(
        [&] { task.Run(task.Register(graph) + Cat("step_id: ", std::hash<std::string>()(graph) >> 1)); },
        code, "culprit"))
        << nodes;
    const auto on_master = [&] {
      proto::CreateSessionResponse session;
      task.Start("CreateSession", Cat("graph_def { ", graph, " }")).Get(session);
      task.Call("RunStep", Cat("session_handle: '", session.session_handle(), "' fetch: 'sink'"));
    };
    EXPECT_TRUE(Fails(on_master, code, "culprit")) << nodes;
  }
}

TEST(MemoryLimit, FailsAStepAndListsItsLargestTensors) {
  TestWorker worker;
  const std::string floats = AttrText("T", "type: DT_FLOAT");
  const auto fill = [&](const std::string& name, int elements, const std::string& after) {
    const std::string sizes =
        AttrText("dtype", "type: DT_INT32") +
        AttrText("value",
                 Cat("tensor { dtype: DT_INT32 tensor_shape { dim { size: 1 } } int_val: ", elements, " }"));
    return worker.Node(name + "_size", "Const", sizes) +
           worker.Node(name, "Fill", Cat("input: '", name, "_size' input: 'one' ", after, floats));
  };
  const std::string graph = worker.Register(
      worker.Constant("one", 1) + fill("held", 1 << 22, "") + fill("last", 1 << 23, "input: '^held'") +
      worker.Node("both", "IdentityN",
                  "input: 'held' input: 'last'" + AttrText("T", "list { type: [DT_FLOAT, DT_FLOAT] }")) +
      worker.Node("sum", "Unique", "input: 'both'" + floats) +
      worker.Node("other", "L2Loss", "input: 'both:1'" + floats) +
      worker.Node("late", "Mul", "input: 'held' input: 'other'" + floats));
  const int64_t before = MemoryInUse();
  SetMemoryLimit(before + (40 << 20));
  EXPECT_TRUE(Fails([&] { worker.Run(graph + "step_id: 1"); }, Code::kResourceExhausted,
                    "16777216 bytes, float[4194304], from node 'held'"));
  SetMemoryLimit(0);
  worker.Run(graph + "step_id: 2");
}

TEST(MemoryLimit, ComesFromTheTightestControlGroup) {
  const TemporaryFolder root;
  const auto write = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(root / path).parent_path());
    WriteFileAtomically(root / path, text);
  };
  EXPECT_GT(AvailableMemory(root.path()), 9000);
  write("proc/self/cgroup", "4:memory:/old\n0::/outer/inner\n");
  write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  write("sys/fs/cgroup/outer/memory.max", "9000\n");
  EXPECT_EQ(AvailableMemory(root.path()), 9000);
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
  EXPECT_EQ(AvailableMemory(root.path()), 7000);
}

}  // namespace
}  // namespace runnel::test
