#include "test_worker.h"

#include <google/protobuf/text_format.h>
#include <grpcpp/completion_queue.h>

#include "cluster/transport/pull_messages.h"
#include "cluster/transport/rpc_message.h"
#include "formats/tensor_proto.h"
#include "runtime/rendezvous.h"

namespace runnel::test {
namespace {

namespace pb = google::protobuf;

constexpr std::chrono::seconds kPatience(60);

std::string CpuOf(int index) { return TaskName("w", index) + "/device:CPU:0"; }

}  // namespace

grpc::ByteBuffer Pending::Wait() {
  if (result_.wait_for(kPatience) != std::future_status::ready) throw DeadlineExceeded("the server hangs");
  const auto result = result_.get();
  ThrowIfError(result.first);
  return result.second;
}

void Pending::Get() { Wait(); }

void Pending::Get(pb::Message& response) {
  grpc::ByteBuffer bytes = Wait();
  DecodeMessage(bytes, response);
}

Tensor Pending::GetTensor() {
  grpc::ByteBuffer bytes = Wait();
  return DecodeTensorReply(bytes).value;
}

TestWorker::TestWorker(int index, const std::string& peer, ServerOptions options)
    : index_(index),
      loop_(std::make_unique<grpc::CompletionQueue>()),
      client_(std::make_unique<RpcClient>(loop_, kPatience)) {
  options.cluster = {"w", index, {{TaskName("w", index), "127.0.0.1:0"}, {TaskName("w", 1 - index), peer}}};
  address_ = server.emplace(std::move(options)).address();
  proto::GetStatusResponse status;
  Start("GetStatus", "").Get(status);
  incarnation = status.device_attributes(0).incarnation();
}

Pending TestWorker::Start(const std::string& method, const std::string& request, Cancellation* cancellation) {
  const pb::Descriptor* type = pb::DescriptorPool::generated_pool()->FindMessageTypeByName(
      request.empty() ? "runnel.proto.Empty" : Cat("runnel.proto.", method, "Request"));
  const std::unique_ptr<pb::Message> message(
      pb::MessageFactory::generated_factory()->GetPrototype(type)->New());
  EXPECT_TRUE(pb::TextFormat::ParseFromString(request, message.get())) << request;
  const std::string& file = type->file()->name();
  const std::string path = file == "runnel/proto/eager.proto"
                               ? Cat("/tensorflow.eager.EagerService/", method.substr(method.find('.') + 1))
                           : file == "runnel/proto/master.proto" ? Cat(kMasterService, method)
                                                                 : Cat(kWorkerService, method);
  const auto result = std::make_shared<std::promise<std::pair<Status, grpc::ByteBuffer>>>();
  Pending pending(result->get_future());
  client_->Call(address_, path, EncodeMessage(*message), cancellation,
                [result](const Status& status, grpc::ByteBuffer& reply) {
                  result->set_value({status, reply});
                });
  return pending;
}

void TestWorker::Disconnect() { client_ = std::make_unique<RpcClient>(loop_, kPatience); }

std::string TestWorker::Register(const std::string& nodes, const std::string& session,
                                 const std::string& fields) {
  const std::string in_session =
      session.empty() ? "" : Cat("session_handle: '", session, "' create_worker_session_called: true ");
  proto::RegisterGraphResponse response;
  Start("RegisterGraph", Cat(in_session, fields, " graph_def { ", nodes, " versions { producer: 2129 } }"))
      .Get(response);
  return Cat(in_session, "graph_handle: '", response.graph_handle(), "' ");
}

Tensor TestWorker::Run(const std::string& request) {
  proto::RunGraphResponse response;
  Start("RunGraph", request).Get(response);
  return response.recv().empty() ? Tensor() : TensorFromProto(response.recv(0).tensor());
}

std::string AttrText(const std::string& name, const std::string& value) {
  return Cat(" attr { key: '", name, "' value { ", value, " } } ");
}

std::string TestWorker::Node(const std::string& name, const std::string& op, const std::string& rest) const {
  return Cat("node { name: '", name, "' op: '", op, "' device: '", CpuOf(index_), "' ", rest, " } ");
}

std::string TestWorker::Constant(const std::string& name, int value) const {
  return Node(name, "Const",
              AttrText("dtype", "type: DT_FLOAT") +
                  AttrText("value", Cat("tensor { dtype: DT_FLOAT float_val: ", value, " }")));
}

std::string TestWorker::EdgeAttrs(const std::string& edge) const {
  return AttrText("tensor_name", Cat("s: '", edge, "'")) +
         AttrText("send_device", Cat("s: '", CpuOf(index_), "'")) +
         AttrText("recv_device", Cat("s: '", CpuOf(1 - index_), "'")) +
         AttrText("send_device_incarnation", Cat("i: ", static_cast<int64_t>(incarnation)));
}

std::string TestWorker::Send(const std::string& edge, const std::string& input) const {
  return Node("send_" + edge, "_Send",
              Cat("input: '", input, "'", AttrText("T", "type: DT_FLOAT"), EdgeAttrs(edge)));
}

std::string TestWorker::Receive(const std::string& edge, const TestWorker& sender) const {
  return Node(edge, "_Recv", AttrText("tensor_type", "type: DT_FLOAT") + sender.EdgeAttrs(edge));
}

std::string TestWorker::Key(const std::string& edge) const {
  return Cat("'", RendezvousKey({CpuOf(index_), incarnation, CpuOf(1 - index_), edge}, {}), "' ");
}

std::string TestWorker::Feed(const std::string& edge, int value) const {
  return Cat("send { name: ", Key(edge), " tensor { dtype: DT_FLOAT float_val: ", value, " } } ");
}

}  // namespace runnel::test
