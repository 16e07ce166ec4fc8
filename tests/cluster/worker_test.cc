#include <arpa/inet.h>
#include <unistd.h>

#include "test_worker.h"

namespace runnel::test {
namespace {

std::string FloatType(const std::string& name) { return AttrText(name, "type: DT_FLOAT"); }

class Worker : public ::testing::Test {
 protected:
  Pending Ask(int step, const std::string& edge, int request_id, Cancellation* cancellation = nullptr) {
    return w.Start("RecvTensor",
                   Cat("step_id: ", step, " rendezvous_key: ", w.Key(edge), "request_id: ", request_id),
                   cancellation);
  }
  std::string RegisterFive() { return w.Register(w.Constant("five", 5) + w.Send("out", "five")); }
  // out = -in
  std::string Negation(const std::string& in, const std::string& out) const {
    return w.Receive(in, w) + w.Node("neg_" + in, "Neg", Cat("input: '", in, "'", FloatType("T"))) +
           w.Send(out, "neg_" + in);
  }
  std::string Variable() const {
    return w.Node("v", "VariableV2", FloatType("dtype") + AttrText("shape", "shape {}"));
  }
  Tensor ReadVariable(const std::string& session) {
    const std::string graph = w.Register(Variable() + w.Send("out", "v"), session);
    return w.Run(Cat(graph, "step_id: ", ++last_step, " recv_key: ", w.Key("out")));
  }

  TestWorker w;
  int last_step = 1000;
};

TEST_F(Worker, FeedsAndFetches) {
  const std::string graph = w.Register(Negation("in", "out"));
  EXPECT_TRUE(TensorsMatch(w.Run(graph + w.Feed("in", 3) + "recv_key: " + w.Key("out")), F32({}, {-3})));
  EXPECT_TRUE(Fails([&] { w.Run(graph + w.Feed("in", 3) + "step_id: 1 recv_key: " + w.Key("other")); },
                    Code::kInvalidArgument, "without sending"));
  EXPECT_TRUE(Fails([&] { w.Run(graph + "step_id: 2 recv_key: 'x'"); }, Code::kInvalidArgument, "key 'x'"));
  w.Call("DeregisterGraph", graph);
  EXPECT_TRUE(Fails([&] { w.Run(graph); }, Code::kAborted, "graph handle"));
}

TEST_F(Worker, APartialRunAnswersAsSoonAsItCan) {
  const std::string run = w.Register(Negation("a", "x") + Negation("b", "y")) + "is_partial: true ";
  EXPECT_TRUE(TensorsMatch(w.Run(run + w.Feed("a", 1) + "recv_key: " + w.Key("x")), F32({}, {-1})));
  EXPECT_TRUE(TensorsMatch(w.Run(run + w.Feed("b", 2) + "is_last_partial_run: true recv_key: " + w.Key("y")),
                           F32({}, {-2})));
}

TEST_F(Worker, ARepeatedRequestDoesNotRunTwice) {
  const std::string run = RegisterFive() + "step_id: 1 request_id: 9";
  Pending early = Ask(1, "out", 7);
  w.Run(run);
  EXPECT_TRUE(Fails([&] { w.Run(run); }, Code::kAborted, "twice"));
  EXPECT_TRUE(TensorsMatch(early.GetTensor(), F32({}, {5})));
  EXPECT_TRUE(TensorsMatch(Ask(1, "out", 7).GetTensor(), F32({}, {5})));
  EXPECT_TRUE(Fails([&] { Ask(1, "out", 8).Get(); }, Code::kAborted, "another request"));
  w.Call("MarkRecvFinished", "request_id: 7");
  EXPECT_TRUE(Fails([&] { Ask(1, "out", 7).Get(); }, Code::kAborted, "twice"));
}

TEST_F(Worker, CleanupEndsWaitsAndLetsTheStepIdRunAgain) {
  Pending waiting = Ask(1, "out", 1);
  w.Call("CleanupGraph", "step_id: 1");
  EXPECT_TRUE(Fails([&] { waiting.Get(); }, Code::kAborted, "cleaned up"));
  EXPECT_TRUE(Fails([&] { Ask(1, "out", 2).Get(); }, Code::kAborted, "cleaned up"));
  w.Run(RegisterFive() + "step_id: 1");
  EXPECT_TRUE(TensorsMatch(Ask(1, "out", 3).GetTensor(), F32({}, {5})));
}

TEST_F(Worker, CleanupEndsTheWaitsOfAStepThatIsRunning) {
  const std::string graph =
      w.Register(Negation("in", "late") + w.Constant("five", 5) + w.Send("early", "five"));
  Pending run = w.Start("RunGraph", graph + "step_id: 1");
  Pending waiting = Ask(1, "late", 1);
  Ask(1, "early", 2).Get();
  w.Call("CleanupGraph", "step_id: 1");
  for (Pending* call : {&waiting, &run})
    EXPECT_TRUE(Fails([&] { call->Get(); }, Code::kAborted, "cleaned up"));
}

TEST_F(Worker, AReceiveThatGivesUpBeforeItsStepMayBeRepeated) {
  const auto open_steps = [&] { return w.server->Describe().open_steps(); };
  Cancellation cancellation;
  Pending early = Ask(1, "out", 1, &cancellation);
  ASSERT_TRUE(Eventually([&] { return open_steps() == 1; }));
  cancellation.Cancel(absl::DeadlineExceededError("too slow"));
  EXPECT_TRUE(Fails([&] { early.Get(); }, Code::kDeadlineExceeded, "too slow"));
  ASSERT_TRUE(Eventually([&] { return open_steps() == 0; }));
  w.Run(RegisterFive() + "step_id: 1");
  EXPECT_TRUE(TensorsMatch(Ask(1, "out", 2).GetTensor(), F32({}, {5})));
}

TEST_F(Worker, CancellingARunFailsThoseWhoWaitForIt) {
  const std::string graph =
      w.Register(Negation("in", "late") + w.Constant("five", 5) + w.Send("early", "five"));
  Cancellation cancellation;
  Pending run = w.Start("RunGraph", graph + "step_id: 1", &cancellation);
  Ask(1, "early", 1).Get();
  Pending waiting = Ask(1, "late", 2);
  cancellation.Cancel(absl::CancelledError("enough"));
  EXPECT_TRUE(Fails([&] { run.Get(); }, Code::kCancelled, "enough"));
  EXPECT_TRUE(Fails([&] { waiting.Get(); }, Code::kCancelled, "caller cancelled"));
}

TEST_F(Worker, ManyWaitsHoldNoThreadsAndAStopAnswersThem) {
  std::vector<Pending> waiting;
  for (int i = 1; i <= 300; ++i) waiting.push_back(Ask(i, "never", i));
  EXPECT_TRUE(TensorsMatch(w.Run(RegisterFive() + "recv_key: " + w.Key("out")), F32({}, {5})));
  w.server.reset();
  for (Pending& call : waiting) EXPECT_TRUE(Fails([&] { call.Get(); }, Code::kUnavailable, ""));
}

TEST_F(Worker, RefusalsHaveTheirCodes) {
  const std::tuple<std::string, std::string, Code, std::string> cases[] = {
      {"RegisterGraph", "session_handle: 'x' create_worker_session_called: true", Code::kAborted,
       "handle 'x'"},
      {"RegisterGraph", "graph_def { node { name: 'n' op: 'NoOp' } }", Code::kInvalidArgument, "node 'n'"},
      {"RegisterGraph", Cat("graph_def {", w.Node("n", "NoSuchOp", ""), "}"), Code::kUnimplemented,
       "NoSuchOp"},
      {"RecvTensor", "rendezvous_key: '/job:w/cpu:0;1;/job:w/cpu:0;e;0:0'", Code::kAborted, "incarnation"},
      {"RecvTensor", "rendezvous_key: '/job:w/gpu:0;1;/job:w/cpu:0;e;0:0'", Code::kInvalidArgument,
       "no device"},
      {"RecvTensor", "rendezvous_key: 'no;key'", Code::kInvalidArgument, "key 'no;key'"},
      {"CreateWorkerSession", "", Code::kInvalidArgument, "handle"},
      {"NoSuchMethod", "", Code::kUnimplemented, "NoSuchMethod"},
  };
  for (const auto& row : cases) {
    EXPECT_TRUE(
        Fails([&] { w.Call(std::get<0>(row), std::get<1>(row)); }, std::get<2>(row), std::get<3>(row)));
  }
  proto::RunGraphResponse response;
  w.Start("RunGraph", "graph_handle: 'x' store_errors_in_response_body: true").Get(response);
  EXPECT_EQ(response.status_code(), proto::ABORTED);
}

TEST_F(Worker, StateIsSharedUnlessIsolated) {
  w.Call("CreateWorkerSession", "session_handle: 'a'");
  w.Call("CreateWorkerSession", "session_handle: 'alone' isolate_session_state: true");
  w.Run(w.Register(
      Variable() + w.Constant("two", 2) + w.Node("set", "Assign", "input: ['v', 'two']" + FloatType("T")),
      "a"));
  w.Call("DeleteWorkerSession", "session_handle: 'a'");
  EXPECT_TRUE(TensorsMatch(ReadVariable(""), F32({}, {2})));
  EXPECT_TRUE(Fails([&] { ReadVariable("alone"); }, Code::kFailedPrecondition, "'v'"));
  w.Call("CleanupAll", "container: 'other'");
  EXPECT_TRUE(TensorsMatch(ReadVariable(""), F32({}, {2})));
  w.Call("CleanupAll", "");
  EXPECT_TRUE(Fails([&] { ReadVariable(""); }, Code::kFailedPrecondition, "'v'"));
}

TEST_F(Worker, ARestartedMasterLosesItsSessionsAndTheirSteps) {
  w.Call("CreateWorkerSession", "session_handle: 'old' master_task: 'm' master_incarnation: 1");
  w.Call("CreateWorkerSession", "session_handle: 'other' master_task: 'n' master_incarnation: 1");
  w.Run(w.Register(w.Constant("five", 5) + w.Send("out", "five"), "old") + "step_id: 1");
  w.Call("CreateWorkerSession", "session_handle: 'new' master_task: 'm' master_incarnation: 2");
  EXPECT_TRUE(Fails([&] { w.Register("", "old"); }, Code::kAborted, "'old'"));
  EXPECT_TRUE(Fails([&] { Ask(1, "out", 1).Get(); }, Code::kAborted, "cleaned up"));
  EXPECT_NO_THROW(w.Register("", "other"));
}

TEST_F(Worker, PullsFromAPeerUntilThatIsLost) {
  TestWorker receiver(1, w.server->address());
  const std::string pull = receiver.Register(receiver.Receive("out", w) + receiver.Send("got", "out")) +
                           "recv_key: " + receiver.Key("got");
  w.Run(RegisterFive() + "step_id: 1");
  EXPECT_TRUE(TensorsMatch(receiver.Run(pull + "step_id: 1"), F32({}, {5})));
  w.server.reset();
  EXPECT_TRUE(
      Fails([&] { receiver.Run(pull + "step_id: 2"); }, Code::kUnavailable, "/job:w/replica:0/task:0"));
}

TEST_F(Worker, APeerThatNeverAnswersIsLost) {
  // The kernel accepts connections to a listening socket, as it does for a frozen process.
  const int frozen = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  ASSERT_EQ(bind(frozen, reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(listen(frozen, 1), 0);
  ASSERT_EQ(getsockname(frozen, reinterpret_cast<sockaddr*>(&address), &size), 0);
  TestWorker receiver(1, Cat("127.0.0.1:", ntohs(address.sin_port)),
                      {.peer_timeout = std::chrono::milliseconds(80)});
  const std::string pull = receiver.Register(receiver.Receive("out", w));
  EXPECT_TRUE(Fails([&] { receiver.Run(pull); }, Code::kUnavailable, "has not answered"));
  close(frozen);
}

TEST_F(Worker, ItsPortStaysFreeOnOtherAddresses) {
  const std::string& own = w.server->address();
  const std::string other = "127.0.0.2" + own.substr(own.find(':'));
  EXPECT_EQ(Server({Cluster::FromFlags({"w=" + other}, "", 0)}).address(), other);
}

TEST_F(Worker, APortIsNotShared) {
  const Cluster same = Cluster::FromFlags({"w=" + w.server->address()}, "", 0);
  EXPECT_TRUE(Fails([&] { Server second({same}); }, Code::kUnavailable, w.server->address()));
}

}  // namespace
}  // namespace runnel::test
