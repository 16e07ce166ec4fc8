// The coordination service, with leaders and members in this process.
#include "cluster/coordination/coordination.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/message_differencer.h>

#include "cluster/coordination/key_store.h"
#include "cluster/coordination/leader.h"
#include "test_worker.h"

namespace runnel::test {
namespace {

namespace pb = google::protobuf;
using testing::HasSubstr;

constexpr std::chrono::seconds kLongestWait(60);
constexpr char kPatient[] = "heartbeat_timeout_in_ms: 600000 ";

std::unique_ptr<pb::Message> Parse(const std::string& type, const std::string& text) {
  const pb::Descriptor* found =
      pb::DescriptorPool::generated_pool()->FindMessageTypeByName("runnel.proto." + type);
  std::unique_ptr<pb::Message> message(pb::MessageFactory::generated_factory()
                                           ->GetPrototype(found ? found : proto::Empty::descriptor())
                                           ->New());
  EXPECT_TRUE(pb::TextFormat::ParseFromString(text, message.get())) << text;
  return message;
}

proto::ConfigProto Config(const std::string& fields) {
  proto::ConfigProto config;
  config.CopyFrom(*Parse(
      "ConfigProto", Cat("experimental { coordination_config { service_type: 'standalone' ", fields, "}}")));
  return config;
}

std::string Id(int index, const std::string& field = "source_task", const std::string& more = "") {
  return Cat(field, " { job_name: 'w' task_id: ", index, " ", more, "} ");
}

std::string At(const std::string& barrier, int index, const std::string& more = "") {
  return Cat("barrier_id: '", barrier, "' barrier_timeout_in_ms: 600000 ", Id(index), more);
}

template <class Condition>
bool Eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

// A server with only the coordination service, and a client of it.
class Task {
  std::mutex mutex_;
  std::string errors_;
  RpcServer server_;
  std::shared_ptr<RpcClient> client_;

 public:
  explicit Task(const std::string& at = "127.0.0.1:0")
      : server_(at),
        client_(std::make_shared<RpcClient>(server_.loop(), kLongestWait)),
        address(Cat("127.0.0.1:", server_.port())),
        coordination(std::make_shared<Coordination>(address, client_)) {
    RpcServer::Methods methods;
    coordination->AddMethods(methods);
    server_.Serve(std::move(methods), {});
  }
  ~Task() {
    coordination->Stop();
    server_.Stop();
    client_->Stop();
  }

  // Leads `count` tasks, none of which has registered.
  void Lead(int count, const std::string& fields = kPatient) {
    const auto config = Config(Cat("coordinated_job_list { name: 'w' num_tasks: ", count, "} ", fields));
    EXPECT_EQ(coordination->Join(config, {"w", 0, {{TaskName("w", 0), address}}}, {}), nullptr);
  }

  std::shared_ptr<void> Join(int index, const std::vector<std::string>& addresses,
                             const std::string& fields) {
    Cluster cluster{"w", index, {}};
    for (int i = 0; i < std::ssize(addresses); ++i) cluster.addresses[TaskName("w", i)] = addresses[i];
    return coordination->Join(Config("enable_health_check: true " + fields), cluster,
                              [this](const Status& error) {
                                const std::lock_guard lock(mutex_);
                                errors_ += error.ToString();
                              });
  }

  bool Hears(const std::string& phrase) {
    return Eventually([&] { return errors().find(phrase) != std::string::npos; });
  }
  std::string errors() {
    const std::lock_guard lock(mutex_);
    return errors_;
  }

  Pending Start(const std::string& method, const std::string& text) {
    const auto request = Parse(method + "Request", text);
    const auto result = std::make_shared<std::promise<std::pair<Status, grpc::ByteBuffer>>>();
    Pending pending(result->get_future());
    client_->Call(address, Cat(coordination::kService, method), EncodeMessage(*request), nullptr,
                  [result](const Status& status, grpc::ByteBuffer& reply) {
                    result->set_value({status, reply});
                  });
    return pending;
  }

  proto::CoordinatedTaskState StateOf(int index) {
    proto::GetTaskStateResponse response;
    Start("GetTaskState", Id(index)).Get(response);
    return response.task_state(0).state();
  }
  bool Becomes(int index, proto::CoordinatedTaskState state) {
    return Eventually([&] { return StateOf(index) == state; });
  }

  const std::string address;
  const std::shared_ptr<Coordination> coordination;
};

// `answer` is a phrase of the error, or the whole reply if it is given.
struct Step {
  std::string method;
  std::string request;
  Code code = Code::kOk;
  std::string answer = {};
  // It is checked at the end, so that later steps can release it.
  bool waits = false;
};

void Check(const Step& step, Pending& pending) {
  SCOPED_TRACE(step.method + " " + step.request.substr(0, 200));
  const auto response = Parse(step.method + "Response", "");
  const Status status = Capture([&] { pending.Get(*response); });
  ASSERT_EQ(status.code(), step.code) << status;
  if (!status.ok()) {
    EXPECT_THAT(std::string(status.message()), HasSubstr(step.answer));
  } else if (!step.answer.empty()) {
    EXPECT_TRUE(
        pb::util::MessageDifferencer::Equals(*response, *Parse(step.method + "Response", step.answer)))
        << response->DebugString();
  }
}

void Play(Task& leader, const std::vector<Step>& steps) {
  std::vector<std::pair<const Step*, Pending>> waiting;
  for (const Step& step : steps) {
    Pending pending = leader.Start(step.method, step.request);
    step.waits ? void(waiting.emplace_back(&step, std::move(pending))) : Check(step, pending);
  }
  for (auto& [step, pending] : waiting) Check(*step, pending);
}

void Play(int tasks, const std::string& fields, const std::vector<Step>& steps) {
  Task leader;
  leader.Lead(tasks, kPatient + fields);
  Play(leader, steps);
}

Step Register(int index, int incarnation = 1) {
  return {"RegisterTask", Cat(Id(index), "incarnation: ", incarnation)};
}
Step Crash(int index) {
  return {"ReportErrorToService", Id(index, "error_origin") + "error_code: 15 error_message: 'disk lost'"};
}

TEST(Coordination, RefusesBadConfigurations) {
  Task task;
  const Cluster cluster{"w", 0, {{TaskName("w", 0), task.address}}};
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"service_leader: '/job:ps/task:0'", "is not in the cluster"},
      {"service_leader: '/task:0'", "has no job"},
      {"service_leader: 'host:1234'", "the coordination leader"},
      {"coordinated_job_list { name: 'w' num_tasks: -1 }", "0 or more"},
      {"coordinated_job_list { name: 'w' num_tasks: 2000000000 }", "at most 16384"},
  };
  for (const auto& [fields, phrase] : cases) {
    const proto::ConfigProto config = Config(fields);
    EXPECT_TRUE(Fails([&] { task.coordination->Join(config, cluster, {}); }, Code::kInvalidArgument, phrase));
  }
  proto::ConfigProto old;
  old.mutable_experimental()->set_coordination_service("paxos");
  EXPECT_TRUE(Fails([&] { task.coordination->Join(old, cluster, {}); }, Code::kInvalidArgument, "'paxos'"));

  EXPECT_EQ(task.coordination->Join({}, cluster, {}), nullptr);
  EXPECT_EQ(task.Join(0, {task.address}, "force_disable: true"), nullptr);
  Play(task, {{"TryGetKeyValue", "key: 'a'", Code::kInternal, "coordination service is not enabled"},
              {"ReportErrorToTask", "error_code: 13", Code::kInternal, "no member"}});
  old.mutable_experimental()->set_coordination_service("standalone");
  task.coordination->Join(old, cluster, {});
  EXPECT_EQ(task.StateOf(0), proto::TASKSTATE_DISCONNECTED);
}

TEST(Coordination, TracksTasks) {
  Play(2, "",
       {{"RegisterTask", Id(2), Code::kInvalidArgument, "task:2 is not a task"},
        {"GetTaskState", Id(2), Code::kInvalidArgument, "task:2 is not a task"},
        {"Heartbeat", Id(0), Code::kInvalidArgument, "is not registered"},
        {"ShutdownTask", Id(0), Code::kFailedPrecondition},
        Register(0),
        Register(0),
        {"Heartbeat", Id(0) + "incarnation: 1"},
        {"PollForError", Id(0), Code::kInternal, "poll_for_error_from_service_at_startup"},
        {"RegisterTask", Id(0) + "incarnation: 2", Code::kAborted, "has restarted"},
        {"Heartbeat", Id(0) + "incarnation: 1", Code::kAborted, "has failed"},
        {"ResetTask", Id(0)},
        Register(0, 2),
        {"Heartbeat", Id(0) + "incarnation: 1", Code::kAborted, "another incarnation"},
        Register(1),
        {"ReportErrorToService", Id(1, "error_origin"), Code::kInvalidArgument, "the code 0"},
        Crash(1),
        {"ReportErrorToService", Crash(1).request, Code::kFailedPrecondition},
        {"GetTaskState", Id(1), Code::kOk,
         Cat("task_state {", Id(1, "task"),
             "state: TASKSTATE_ERROR error_code: 15 error_message: 'disk lost' ", "error_payload {", Id(1),
             "}}")}});
  Play(1, "allow_new_incarnation_to_reconnect: true",
       {Register(0), Register(0, 2), {"Heartbeat", Id(0) + "incarnation: 2"}});
}

TEST(Coordination, StoresKeys) {
  Play(1, "",
       {{"GetKeyValue", "key: '/a//b/'", Code::kOk, "kv { key: '/a//b/' value: '1' }", true},
        {"TryGetKeyValue", "key: 'a/b'", Code::kNotFound, "'a/b'"},
        {"InsertKeyValue", "kv { key: 'a/b' value: '1' }"},
        {"InsertKeyValue", "kv { key: '//a/b' value: '2' }", Code::kAlreadyExists, "'a/b'"},
        {"InsertKeyValue", Cat("kv { key: '", std::string(4097, 'k'), "' }"), Code::kInvalidArgument,
         "4096"}});
  Play(1, "",
       {{"InsertKeyValue", "kv { key: 'a' value: '1' }"},
        {"InsertKeyValue", "kv { key: 'a/b/c' value: '2' }"},
        {"InsertKeyValue", "kv { key: 'a/b/c' value: '\\377' } allow_overwrite: true"},
        {"InsertKeyValue", "kv { key: 'a0' value: '3' }"},
        {"InsertKeyValue", "kv { key: 'a.b' value: '4' }"},
        {"GetKeyValueDir", "directory_key: '/a/'", Code::kOk, "kv { key: 'a/b/c' value: '\\377' }"},
        {"DeleteKeyValue", "key: 'a'"},
        {"TryGetKeyValue", "key: 'a'", Code::kNotFound},
        {"TryGetKeyValue", "key: 'a/b/c'", Code::kNotFound},
        {"TryGetKeyValue", "key: 'a0'", Code::kOk, "kv { key: 'a0' value: '3' }"},
        {"GetKeyValue", "key: 'a.b'", Code::kOk, "kv { key: 'a.b' value: '4' }"}});
}

Call LocalCall(const pb::Message& request, Status& result) {
  auto call =
      std::make_shared<ServerCall>([&result](const Status& status, grpc::ByteBuffer&) { result = status; });
  call->request = EncodeMessage(request);
  return call;
}

TEST(Coordination, BoundsItsKeys) {
  const auto store = std::make_shared<coordination::KeyStore>();
  Status result;
  const auto insert = [&](const std::string& key) {
    proto::InsertKeyValueRequest request;
    request.mutable_kv()->set_key(key);
    request.mutable_kv()->mutable_value()->resize(coordination::kMaxStoreBytes / 4);
    store->InsertKeyValue(LocalCall(request, result));
  };
  for (const char* key : {"a", "b", "c"}) insert(key);
  EXPECT_TRUE(Fails([&] { insert("d"); }, Code::kResourceExhausted, "256 MiB"));
  store->DeleteKeyValue(LocalCall(*Parse("DeleteKeyValueRequest", "key: 'a'"), result));
  insert("d");

  const auto request = Parse("GetKeyValueRequest", "key: 'never'");
  const Call first = LocalCall(*request, result);
  store->GetKeyValue(first);
  const auto wait = [&] { store->GetKeyValue(LocalCall(*request, result)); };
  for (size_t i = 1; i < coordination::kMaxKeyWaiters; ++i) wait();
  EXPECT_TRUE(Fails(wait, Code::kResourceExhausted, "already wait"));
  first->cancellation.Cancel(absl::CancelledError());
  EXPECT_NO_THROW(wait());
}

TEST(Coordination, PassesBarriers) {
  const std::string pair = Id(0, "tasks") + Id(2, "tasks");
  Play(
      3, "",
      {{"Barrier", At("pair", 0, pair), Code::kOk, "counter: 0", true},
       {"Barrier", At("pair", 2, pair), Code::kOk, "counter: 0"},
       {"Barrier", At("pair", 2, pair), Code::kOk, "counter: 0"},
       {"Barrier", At("pair", 0, pair + "counter: 1"), Code::kOk, "counter: 1", true},
       {"Barrier", At("pair", 2, pair + "counter: 1"), Code::kOk, "counter: 1"},
       {"Barrier", At("pair", 2, pair + "counter: 7"), Code::kInternal, "round 7"},
       {"Barrier", At("pair", 2, "counter: 2"), Code::kInvalidArgument, "different tasks"},
       {"CancelBarrier", "barrier_id: 'pair' counter: 2", Code::kFailedPrecondition},
       {"Barrier", At("outsider", 1, pair), Code::kInvalidArgument, "not among"},
       {"Barrier", At("stranger", 0, pair + Id(9, "tasks")), Code::kInvalidArgument, "task:9"},
       {"Barrier", "barrier_id: 'late' barrier_timeout_in_ms: 1 " + Id(0), Code::kDeadlineExceeded, "task:2"},
       {"Barrier", At("late", 1), Code::kDeadlineExceeded},
       {"Barrier", At("off", 0), Code::kCancelled, "task:1 cancelled", true},
       {"CancelBarrier", "barrier_id: 'off' " + Id(1)},
       {"Barrier", At("off", 2), Code::kCancelled},
       {"Barrier", At(std::string(1025, 'b'), 0), Code::kInvalidArgument, "at most 1024"},
       Register(1),
       {"Barrier", At("doomed", 0), Code::kInternal, "disk lost", true},
       Crash(1),
       {"Barrier", At("after", 0), Code::kInternal, "already failed: disk lost"},
       {"Barrier", At("without", 0, Id(0, "tasks"))}});
}

TEST(Coordination, LetsARecoverableTaskRejoinABarrier) {
  const std::string returner = Id(1, "source_task", "recoverable: true");
  const std::string rejoin = "barrier_id: 'b' barrier_timeout_in_ms: 600000 " + returner;
  Play(2, "",
       {{"RegisterTask", returner + "incarnation: 1"},
        {"Barrier", At("b", 0), Code::kOk, "counter: 0", true},
        {"Barrier", rejoin, Code::kOk, "counter: 0"},
        {"Barrier", At("b", 0, "counter: 1"), Code::kOk, "counter: 1", true},
        {"RegisterTask", returner + "incarnation: 2"},
        {"Barrier", rejoin, Code::kOk, "counter: 1"}});
}

TEST(Coordination, BoundsItsBarriers) {
  coordination::Barriers barriers({"a", "b"}, [](int) { return Status(); });
  Status result;
  const auto arrive = [&](size_t id, int task) {
    coordination::Barriers::Arrival arrival;
    arrival.id = Cat(id);
    arrival.task = task;
    arrival.done = [&](const Status& status, int64_t) { result = status; };
    result = absl::UnknownError("it waits");
    barriers.Arrive(std::move(arrival));
    return result.code();
  };
  for (size_t id = 0; id <= coordination::kRememberedBarriers; ++id) {
    ASSERT_EQ(arrive(id, 0), Code::kUnknown);
    ASSERT_EQ(arrive(id, 1), Code::kOk);
  }
  EXPECT_EQ(arrive(1, 0), Code::kOk);
  EXPECT_EQ(arrive(0, 0), Code::kUnknown);
  for (size_t id = 1; id < coordination::kMaxOpenBarriers; ++id) arrive(1'000'000 + id, 0);
  EXPECT_TRUE(Fails([&] { arrive(1'000'000, 0); }, Code::kResourceExhausted, "1024 barriers"));
}

TEST(Coordination, GathersTheTasks) {
  const std::string first = "device { value: 'a' }", second = "device { value: 'b' }";
  const std::string both = Cat("device_info {", first, second, "}");
  const std::string all = Id(0, "tasks") + Id(1, "tasks");
  Play(2, "cluster_register_with_barrier: true shutdown_barrier_timeout_in_ms: 600000",
       {{"RegisterTask", Id(0), Code::kOk, "", true},
        Register(1),
        {"WaitForAllTasks", Cat(Id(1), "device_info {", second, "}"), Code::kOk, both, true},
        {"WaitForAllTasks", Cat(Id(0), "device_info {", first, "}"), Code::kOk, both},
        {"ShutdownTask", Id(0), Code::kOk, "", true},
        {"ShutdownTask", Id(1)},
        {"ResetTask", Id(0), Code::kFailedPrecondition}});
  Play(2, "cluster_register_with_barrier: true cluster_register_timeout_in_ms: 1",
       {{"RegisterTask", Id(0), Code::kDeadlineExceeded, "task:1"}, {"RegisterTask", Id(1), Code::kAborted}});
  Play(2, "shutdown_barrier_timeout_in_ms: 1",
       {Register(0),
        Register(1),
        {"ShutdownTask", Id(0), Code::kInternal, "did not shut down together"},
        {"Heartbeat", Id(1) + "incarnation: 1", Code::kAborted, "did not shut down together"}});
  Play(2, "",
       {Register(0),
        Register(1),
        {"GetAliveTasks", Id(0, "requesting_task") + Id(1, "tasks"), Code::kInvalidArgument, "not among"},
        {"GetAliveTasks", Id(0, "requesting_task") + all, Code::kOk, Id(0, "alive_tasks"), true},
        Crash(1)});
}

TEST(Coordination, TellsMembersOfErrors) {
  for (const char* way : {"", "poll_for_error_from_service_at_startup: true"}) {
    Task leader, member, failing;
    const std::vector addresses = {leader.address, member.address, failing.address};
    const std::string fields = Cat(kPatient, way);
    // A member that starts first waits for the leader's service.
    auto early = std::async(std::launch::async, [&] { return member.Join(1, addresses, fields); });
    const std::vector memberships = {leader.Join(0, addresses, fields), early.get(),
                                     failing.Join(2, addresses, fields)};
    Play(leader, {Crash(2)});
    EXPECT_TRUE(leader.Hears("disk lost"));
    EXPECT_TRUE(member.Hears("DATA_LOSS"));
    EXPECT_EQ(leader.StateOf(1), proto::TASKSTATE_CONNECTED);
    failing.Join(2, addresses, fields);
    EXPECT_EQ(leader.StateOf(2), proto::TASKSTATE_CONNECTED);
  }
}

TEST(Coordination, KeepsARecoverableJobsErrorsToItself) {
  Task leader;
  leader.Lead(2, Cat(kPatient, "recoverable_jobs: 'w' poll_for_error_from_service_at_startup: true"));
  Play(leader, {Register(0),
                Register(1),
                Crash(1),
                {"PollForError", Id(0), Code::kCancelled, "has disconnected", true},
                {"Heartbeat", Id(0) + "incarnation: 1"},
                {"ShutdownTask", Id(0)},
                {"PollForError", Id(0), Code::kCancelled, "has disconnected"}});
}

TEST(Coordination, LeavesThroughTheShutdownBarrier) {
  Task leader, member;
  const std::string fields = Cat(kPatient, "shutdown_barrier_timeout_in_ms: 600000");
  const std::vector addresses = {leader.address, member.address};
  auto membership = leader.Join(0, addresses, fields);
  member.Join(1, addresses, fields);
  EXPECT_EQ(leader.StateOf(1), proto::TASKSTATE_CONNECTED);
  membership = nullptr;
  member.coordination->Stop();
  for (const int index : {0, 1}) EXPECT_EQ(leader.StateOf(index), proto::TASKSTATE_DISCONNECTED);
}

TEST(Coordination, SharesOneRegistrationAmongMemberships) {
  Task leader, member;
  leader.Lead(2);
  const std::vector addresses = {leader.address, member.address};
  auto first = member.Join(1, addresses, kPatient);
  auto second = member.Join(1, addresses, kPatient);
  first = nullptr;
  leader.Lead(3);
  EXPECT_EQ(leader.StateOf(1), proto::TASKSTATE_CONNECTED);
  EXPECT_EQ(leader.StateOf(2), proto::TASKSTATE_DISCONNECTED);
  second = nullptr;
  EXPECT_TRUE(leader.Becomes(1, proto::TASKSTATE_DISCONNECTED));
  for (int round = 0; round < 20; ++round) {
    const auto again = member.Join(1, addresses, kPatient);
    ASSERT_EQ(leader.StateOf(1), proto::TASKSTATE_CONNECTED);
  }
  EXPECT_EQ(member.errors(), "");
}

TEST(Coordination, NoticesSilence) {
  Task leader, member;
  leader.Lead(2, "heartbeat_timeout_in_ms: 20 allow_new_incarnation_to_reconnect: true");
  member.Join(1, {leader.address, member.address}, Cat(kPatient, "agent_destruction_without_shutdown: true"));
  EXPECT_TRUE(leader.Becomes(1, proto::TASKSTATE_ERROR));
  Play(leader, {{"Heartbeat", Id(1), Code::kAborted, "sent no heartbeat for 20 ms"}, Register(1)});
}

TEST(Coordination, OutlivesItsLeader) {
  Task member;
  std::optional<Task> leader(std::in_place);
  leader->Lead(2);
  const std::vector addresses = {leader->address, member.address};
  const auto membership = member.Join(1, addresses, "heartbeat_timeout_in_ms: 30");
  leader.reset();
  EXPECT_TRUE(member.Hears("a heartbeat to the leader /job:w/replica:0/task:0"));
  EXPECT_TRUE(Fails([&] { member.Join(1, addresses, "cluster_register_timeout_in_ms: 20"); },
                    Code::kUnavailable, "cannot register"));
  leader.emplace(addresses[0]).Lead(2);
  member.Join(1, addresses, kPatient);
  EXPECT_EQ(leader->StateOf(1), proto::TASKSTATE_CONNECTED);
}

TEST(Coordination, StopsWhileRegistering) {
  Task leader, member;
  auto joining = std::async(std::launch::async, [&] {
    member.Join(1, {leader.address, member.address}, "");
  });
  member.coordination->Stop();
  EXPECT_TRUE(Fails([&] { joining.get(); }, Code::kUnavailable, "shutting down"));
}

TEST(Coordination, StartsFromTheServersConfiguration) {
  Task leader;
  leader.Lead(2);
  ServerOptions options;
  options.config = Config(kPatient);
  TestWorker worker(1, leader.address, options);
  proto::WaitForAllTasksResponse response;
  leader.Start("WaitForAllTasks", Id(0)).Get(response);
  ASSERT_EQ(response.device_info().device_size(), 1);
  proto::DeviceAttributes device;
  ASSERT_TRUE(device.ParseFromString(response.device_info().device(0).value()));
  EXPECT_EQ(device.incarnation(), worker.incarnation);
  EXPECT_EQ(leader.StateOf(1), proto::TASKSTATE_CONNECTED);
  worker.server.reset();
  EXPECT_EQ(leader.StateOf(1), proto::TASKSTATE_DISCONNECTED);
}

}  // namespace
}  // namespace runnel::test
