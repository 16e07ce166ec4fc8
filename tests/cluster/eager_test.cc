#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/sync_stream.h>

#include "cluster/test_worker.h"
#include "formats/tensor_proto.h"
#include "proto/eager.pb.h"

namespace runnel::test {
namespace {

namespace eager = proto::eager;

std::string DeviceOf(int task) { return Cat("/job:w/replica:0/task:", task, "/device:CPU:0"); }
std::string Number(float value) {
  return Cat("op_inputs { tensor { dtype: DT_FLOAT float_val: ", value, " } }");
}
std::string Handle(int id, int task = 0, const std::string& dtype = "DT_FLOAT") {
  return Cat("op_inputs { remote_handle { op_id: ", id, " device: '", DeviceOf(task), "' dtype: ", dtype,
             " } }");
}
std::string Op(int id, const std::string& name, const std::string& rest) {
  return Cat("queue { operation { id: ", id, " name: '", name, "' ", rest, " } }");
}
std::string Attribute(const std::string& name, const std::string& value) {
  return Cat("attrs { key: '", name, "' value { ", value, " } }");
}
std::string Release(int id) { return Cat("queue { handle_to_decref { op_id: ", id, " } }"); }

const std::string kOfFloats = Attribute("dtype", "type: DT_FLOAT");

// f(v, x) = op(the value of v, x)
std::string Function(const std::string& name, const std::string& op, const std::string& device = "") {
  return Cat(
      "queue { register_function { function_def { signature { name: '", name,
      "' input_arg { name: 'v' type: DT_RESOURCE } input_arg { name: 'x' type: DT_FLOAT } "
      "output_arg { name: 'y' type: DT_FLOAT } } node_def { name: 'read' op: 'ReadVariableOp' input: 'v' ",
      AttrText("dtype", "type: DT_FLOAT"), " } node_def { name: 'join' op: '", op, "' device: '", device,
      "' input: 'read:value:0' input: 'x' ", AttrText("T", "type: DT_FLOAT"),
      " } ret { key: 'y' value: 'join:z:0' } } } }");
}

class Eager : public ::testing::Test {
 protected:
  Eager() {
    for (const int task : {0, 1}) Call(task, "CreateContext", Context(task));
  }

  TestWorker& Task(int task) { return task == 0 ? first : second; }
  void Call(int task, const std::string& method, const std::string& request) {
    Task(task).Call("eager." + method, request);
  }

  std::string Context(int task, const std::string& fields = "context_id: 7") {
    std::string text =
        Cat(fields, " server_def { job_name: 'w' task_index: ", task, " cluster { job { name: 'w' ");
    for (const int peer : {0, 1}) text += Cat("tasks { key: ", peer, " value: '", addresses[peer], "' }");
    text += "} } }";
    for (const int peer : {0, 1}) {
      text += Cat("cluster_device_attributes { name: '", DeviceOf(peer),
                  "' incarnation: ", Task(peer).incarnation, " }");
    }
    return text;
  }

  eager::QueueResponse Enqueue(int task, const std::string& items) {
    eager::EnqueueResponse response;
    Task(task).Start("eager.Enqueue", "context_id: 7 " + items).Get(response);
    return *response.queue_response().rbegin();
  }
  float Fetch(int task, const std::string& input) {
    return TensorFromProto(Enqueue(task, Op(-1, "Identity", input)).tensor(0)).scalar<float>();
  }
  // Its handle gets `id`.
  void MakeVariable(int task, int id, float value) {
    const std::string anonymous = Attribute("shared_name", "s: 'cd2c89b7-88b7-44c8-ad83-06c2a9158347'");
    Enqueue(task, Op(id, "VarHandleOp", kOfFloats + Attribute("shape", "shape {}") + anonymous) +
                      Op(id + 1000, "AssignVariableOp", Handle(id, task) + Number(value)));
  }

  TestWorker first{0};
  TestWorker second{1};
  const std::array<std::string, 2> addresses{first.server->address(), second.server->address()};
};

TEST_F(Eager, KeepsResultsUntilTheyAreReleased) {
  Enqueue(0, "queue { send_tensor { op_id: 1 tensors { dtype: DT_FLOAT float_val: 3 } } }" +
                 Op(2, "AddN", Handle(1) + Handle(1) + Number(1)));
  EXPECT_EQ(Fetch(0, Handle(2)), 7);
  Enqueue(0, Release(2) +
                 "queue { sync_remote_executor_for_stream {} } queue { cleanup_function { step_id: 5 } }");
  EXPECT_TRUE(Fails([&] { Fetch(0, Handle(2)); }, Code::kInvalidArgument,
                    "Unable to find the relevant tensor remote_handle"));
  EXPECT_EQ(Fetch(0, Handle(1)), 3);
}

TEST_F(Eager, AFailedItemLeavesTheContextUsable) {
  MakeVariable(0, 1, 5);
  Enqueue(0, Function("odd", "NoSuchOp"));
  const std::vector<std::tuple<std::string, Code, std::string>> rows = {
      {Op(9, "NoSuchOp", ""), Code::kUnimplemented, "NoSuchOp"},
      {Op(9, "odd", "is_function: true " + Handle(1) + Number(1)), Code::kUnimplemented, "NoSuchOp"},
      {Op(9, "odd", "is_function: true " + Number(1)), Code::kInvalidArgument, "takes 2 arguments"},
      {Op(9, "odd", "is_function: true " + Number(1) + Number(1)), Code::kInvalidArgument,
       "must be resource"},
      {Op(9, "lost", "is_function: true"), Code::kNotFound, "is neither a type of a primitive operation nor"},
      {Op(9, "Neg", ""), Code::kInvalidArgument, "Neg"},
      {Op(9, "MatMul", Number(1) + Number(2)), Code::kInvalidArgument, "MatMul"},
      {Op(9, "Neg", Number(1) + "device: '/job:ps/task:3'"), Code::kInvalidArgument, "unknown device"},
      {Op(9, "Neg", Handle(1, 5)), Code::kInvalidArgument, "unknown device"},
      {Op(9, "Neg", "op_inputs {}"), Code::kInvalidArgument, ""},
      {Op(9, "_Send", Number(1)), Code::kInvalidArgument, "is missing"},
      {Function("odd", "Mul"), Code::kInvalidArgument, "a different function"},
      {"queue { remove_function { function_name: 'lost' } }", Code::kInvalidArgument, "non-existent"},
      {"queue { send_packed_handle { op_id: 4 } }", Code::kInvalidArgument, "needs a member"},
      {Release(9), Code::kInvalidArgument, "Op ID: 9"},
      {"queue {}", Code::kInvalidArgument, "is empty"},
  };
  for (const auto& row : rows)
    EXPECT_TRUE(Fails([&] { Enqueue(0, std::get<0>(row)); }, std::get<1>(row), std::get<2>(row)))
        << std::get<0>(row);
  Enqueue(0, Op(2, "ReadVariableOp", kOfFloats + Handle(1)));
  EXPECT_EQ(Fetch(0, Handle(2)), 5);
}

TEST_F(Eager, RegistrationsAreCounted) {
  MakeVariable(0, 1, 5);
  const std::string remove = "queue { remove_function { function_name: 'f' } }";
  const auto call = [&] {
    return TensorFromProto(Enqueue(0, Op(-1, "f", "is_function: true " + Handle(1) + Number(2))).tensor(0))
        .scalar<float>();
  };
  Enqueue(0, Function("f", "Mul") + Function("f", "Mul") + remove);
  EXPECT_EQ(call(), 10);
  Enqueue(0, remove);
  EXPECT_TRUE(Fails(call, Code::kNotFound, "'f'"));
  Enqueue(0, Function("f", "Sub"));
  EXPECT_EQ(call(), 3);
}

TEST_F(Eager, AFunctionSpansTasksAndItsResultStaysWhereItIsMade) {
  MakeVariable(1, 1, 5);
  Enqueue(1, Op(2, "Neg", Number(3)));
  const std::string arguments = "is_function: true " + Handle(1, 1, "DT_RESOURCE") + Handle(2, 1);
  Enqueue(0, Function("here", "Mul") + Function("there", "Sub", DeviceOf(1)));
  for (int round = 0; round < 20; ++round) {
    EXPECT_THAT(Enqueue(0, Op(3, "here", arguments)).device(), ::testing::ElementsAre(""));
    EXPECT_THAT(Enqueue(0, Op(4, "there", arguments)).device(), ::testing::ElementsAre(DeviceOf(1)));
  }
  EXPECT_EQ(Fetch(0, Handle(3)), -15);
  EXPECT_EQ(Fetch(1, Handle(4, 1)), 8);
  Enqueue(0, Release(1));

  Enqueue(1, Release(2));
  EXPECT_TRUE(Fails([&] { Enqueue(0, Op(5, "here", arguments)); }, Code::kInvalidArgument,
                    "Unable to find the relevant tensor"));
  second.server.reset();
  EXPECT_TRUE(Fails([&] { Enqueue(0, Op(5, "here", arguments)); }, Code::kUnavailable,
                    "GRPC error information from remote target /job:w/replica:0/task:1"));
}

TEST_F(Eager, APackedHandleGivesEachTaskItsMember) {
  MakeVariable(0, 1, 10);
  MakeVariable(1, 2, 20);
  std::string members;
  for (const int task : {0, 1})
    members += Cat("handles { remote_handle { op_id: ", task + 1, " device: '", DeviceOf(task),
                   "' dtype: DT_RESOURCE } }");
  Enqueue(0, Cat("queue { send_packed_handle { op_id: 3 ", members, " } }"));
  for (const int task : {0, 1}) {
    std::string function = Function(Cat("f", task), "Mul");
    function.insert(function.find("input: 'v'"), Cat("device: '", DeviceOf(task), "' "));
    const std::string packed =
        "op_inputs { remote_handle { op_id: 3 device: '/job:w/replica:0/task:0/device:COMPOSITE:0' } }";
    Enqueue(0, Cat(function, Op(4, Cat("f", task), Cat("is_function: true ", packed, Number(2)))));
    EXPECT_EQ(Fetch(0, Handle(4)), 20 * (task + 1));
  }
}

TEST_F(Eager, CopiesBetweenTasksInEitherOrder) {
  const auto edge = [&](const std::string& name) {
    return Cat(Attribute("tensor_name", Cat("s: '", name, "'")),
               Attribute("send_device", Cat("s: '", DeviceOf(0), "'")),
               Attribute("send_device_incarnation", Cat("i: ", static_cast<int64_t>(first.incarnation))),
               Attribute("recv_device", Cat("s: '", DeviceOf(1), "'")));
  };
  Pending early = second.Start("eager.Enqueue", "context_id: 7 " + Op(1, "_Recv", edge("a")));
  Pending never = second.Start("eager.Enqueue", "context_id: 7 " + Op(3, "_Recv", edge("c")));
  Enqueue(0, Op(1, "_Send", edge("a") + Number(4)) + Op(2, "_Send", edge("b") + Number(6)));
  early.Get();
  Enqueue(1, Op(2, "_Recv", edge("b")));
  EXPECT_EQ(Fetch(1, Handle(1, 1)) + Fetch(1, Handle(2, 1)), 10);
  Call(1, "CloseContext", "context_id: 7");
  EXPECT_TRUE(Fails([&] { never.Get(); }, Code::kCancelled, "the context was closed"));
}

TEST_F(Eager, ViewsDecideWhatMayChangeAContext) {
  const auto view = [&] {
    eager::KeepAliveResponse response;
    first.Start("eager.KeepAlive", "context_id: 7").Get(response);
    return response.context_view_id();
  };
  MakeVariable(0, 1, 5);
  EXPECT_TRUE(Fails([&] { Call(0, "UpdateContext", "context_id: 7 context_view_id: 2"); },
                    Code::kInvalidArgument, "must bring 1"));
  Call(0, "UpdateContext", "context_id: 7 context_view_id: 1");
  Call(0, "UpdateContext", Context(0, "context_id: 7 context_view_id: 2"));
  Call(0, "CloseContext", "context_id: 7 context_view_id: 1");
  Call(0, "CloseContext", "context_id: 8");
  Call(0, "WaitQueueDone", "context_id: 7");
  EXPECT_TRUE(Fails([&] { Call(0, "CreateContext", Context(0)); }, Code::kInvalidArgument, "a later view"));
  EXPECT_EQ(view(), 2);
  Enqueue(0, Op(2, "ReadVariableOp", kOfFloats + Handle(1)));

  Call(0, "CreateContext", Context(0, "context_id: 7 context_view_id: 3"));
  EXPECT_TRUE(Fails([&] { Fetch(0, Handle(2)); }, Code::kInvalidArgument, "Unable to find"));
  Call(0, "CreateContext", Context(0, "context_id: 8 clear_existing_contexts: true"));
  EXPECT_TRUE(Fails(view, Code::kAborted, "Unable to find a context_id matching the specified one (7)"));
}

TEST_F(Eager, AContextIsFreedOnlyOnceItsClientHasGone) {
  Call(0, "CreateContext", Context(0, "context_id: 7 keep_alive_secs: 1"));
  const std::string queue = Attribute("component_types", "list { type: DT_FLOAT }");
  std::this_thread::sleep_for(std::chrono::milliseconds(1500));
  Enqueue(0, Op(1, "FIFOQueueV2", queue));
  // What follows is another task's call, which does not keep the context.
  Task(0).Disconnect();
  EXPECT_TRUE(Fails([&] { Enqueue(0, Op(2, "QueueDequeueV2", queue + Handle(1))); }, Code::kAborted,
                    "idle for too long"));
  EXPECT_TRUE(
      Fails([&] { Call(0, "KeepAlive", "context_id: 7"); }, Code::kAborted, "Unable to find a context_id"));
}

TEST_F(Eager, AStreamAnswersInOrderAndEndsAtItsFirstFailure) {
  const auto channel = grpc::CreateChannel(addresses[0], grpc::InsecureChannelCredentials());
  const grpc::internal::RpcMethod method("/tensorflow.eager.EagerService/StreamingEnqueue",
                                         grpc::internal::RpcMethod::BIDI_STREAMING);
  const auto stream = [&](const std::vector<std::string>& items, grpc::StatusCode expected) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(30));
    const std::unique_ptr<grpc::ClientReaderWriter<eager::EnqueueRequest, eager::EnqueueResponse>> call(
        grpc::internal::ClientReaderWriterFactory<eager::EnqueueRequest, eager::EnqueueResponse>::Create(
            channel.get(), method, &context));
    for (const std::string& item : items) {
      eager::EnqueueRequest request;
      EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString("context_id: 7 " + item, &request));
      call->Write(request);
    }
    call->WritesDone();
    int answers = 0;
    for (eager::EnqueueResponse response; call->Read(&response);) ++answers;
    EXPECT_EQ(call->Finish().error_code(), expected);
    return answers;
  };
  std::vector<std::string> chain{Op(0, "Neg", Number(0))};
  for (int id = 1; id <= 50; ++id) chain.push_back(Op(id, "AddV2", Handle(id - 1) + Number(1)));
  EXPECT_EQ(stream(chain, grpc::OK), 51);
  EXPECT_EQ(
      stream({Op(51, "Neg", Handle(50)), Op(52, "Neg", Handle(99)), Release(51)}, grpc::INVALID_ARGUMENT), 1);
  EXPECT_EQ(Fetch(0, Handle(51)), -50);
}

}  // namespace
}  // namespace runnel::test
