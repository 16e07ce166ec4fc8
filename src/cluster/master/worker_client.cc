#include "cluster/master/worker_client.h"

#include <absl/container/flat_hash_map.h>

#include <future>

#include "base/hash.h"
#include "cluster/worker/worker_service.h"

namespace runnel {
namespace {

Status From(const TaskAddress& task, const Status& status) {
  if (status.ok()) return status;
  if (status.code() != Code::kUnavailable || task.is_local) return WithPrefix(status, "From " + task.name);
  return Unavailable("From ", task.name, " at ", task.address, ": ", status.message()).status();
}

// A call that never reached its worker.
Status Unreached(const TaskAddress& task, const Status& status) {
  if (status.code() != Code::kUnavailable) return From(task, status);
  return From(task, Unavailable(status.message(), "; check that the task is running").status());
}

// A stock worker answers in any order.
GraphResult DecodeResult(grpc::ByteBuffer& bytes,
                         const google::protobuf::RepeatedPtrField<std::string>& keys) {
  GraphResult result;
  ReceivedTensors received(bytes, result.details, proto::RunGraphResponse::kRecvFieldNumber,
                           ReceivedTensors::kNamed);
  ThrowIfError({static_cast<Code>(result.details.status_code()), result.details.status_error_message()});
  absl::flat_hash_map<std::string, Tensor> by_key;
  for (NamedTensor& named : received.Take("the tensor fetched as"))
    by_key[std::move(named.name)] = std::move(named.value);
  for (const std::string& key : keys) {
    const auto found = by_key.find(key);
    if (found == by_key.end()) throw Internal("the reply lacks '", key, "'");
    result.fetched.push_back(found->second);
  }
  return result;
}

}  // namespace

uint64_t WorkerClient::local_incarnation() const { return local_->incarnation(); }

CollectiveService& WorkerClient::collectives() const { return *local_->collectives(); }

std::string WorkerClient::DescribeWait(int64_t step_id) const {
  const auto ledger = local_->steps().FindLedger(step_id);
  return ledger != nullptr ? ledger->DescribeWait() : "";
}

void WorkerClient::Start(std::string_view method, const Request& request, Cancellation* cancellation,
                         RpcClient::Done done) {
  const std::string path = Cat(kWorkerService, method);
  if (!request.task.is_local)
    return peers_->rpc()->Call(request.task.address, path, request.bytes, cancellation, std::move(done));
  const auto call = std::make_shared<ServerCall>(std::move(done));
  call->request = request.bytes;
  const Status status = Capture([&] { local_methods_.at(path)(call); });
  if (!status.ok()) call->Fail(status);
}

std::vector<WorkerClient::Reply> WorkerClient::CallAll(std::string_view method,
                                                       const std::vector<Request>& requests,
                                                       Cancellation& cancellation) {
  std::vector<std::future<Reply>> pending;
  for (const Request& request : requests) {
    const auto promise = std::make_shared<std::promise<Reply>>();
    pending.push_back(promise->get_future());
    Start(method, request, &cancellation,
          [promise, task = request.task](const Status& status, grpc::ByteBuffer& bytes) {
            promise->set_value({Unreached(task, status), bytes});
          });
  }
  std::vector<Reply> replies;
  replies.reserve(pending.size());
  for (std::future<Reply>& reply : pending) replies.push_back(reply.get());
  return replies;
}

void WorkerClient::Notify(std::string_view method, const Request& request) {
  Start(method, request, nullptr, IgnoreReply);
}

void WorkerClient::RunGraph(const TaskAddress& task, GraphCall call,
                            const std::shared_ptr<Cancellation>& cancellation, GraphDone done) {
  if (task.is_local) {
    return local_->StartGraph(std::move(call), cancellation,
                              [task, done = std::move(done)](const Status& status, GraphResult result) {
                                done(From(task, status), std::move(result));
                              });
  }
  proto::RunGraphRequest& message = call.request;
  message.set_store_errors_in_response_body(true);
  message.set_request_id(static_cast<int64_t>(RandomId()));
  Request request{task};
  const Status encoded = Capture([&] {
    MessageWriter writer(message);
    for (const auto& [key, value] : call.feeds)
      writer.AddTensor(proto::RunGraphRequest::kSendFieldNumber, key, value);
    request.bytes = writer.Finish();
  });
  if (!encoded.ok()) return done(encoded, {});
  // It holds the cancellation, which must outlive the call.
  auto finish = [task, cancellation, keys = std::move(*message.mutable_recv_key()), done = std::move(done)](
                    const Status& status, grpc::ByteBuffer& bytes) {
    if (!status.ok()) return done(Unreached(task, status), {});
    GraphResult result;
    const Status outcome = Capture([&] { result = DecodeResult(bytes, keys); });
    done(From(task, outcome), std::move(result));
  };
  if (const auto channel = peers_->ChannelTo(task.address)) {
    static const std::string method = Cat(kWorkerService, "RunGraph");
    return channel->Call(method, request.bytes, *cancellation, std::move(finish));
  }
  Start("RunGraph", request, cancellation.get(), std::move(finish));
}

void WorkerClient::CleanupGraph(const TaskAddress& task, int64_t step_id, bool has_failed) {
  if (task.is_local) return local_->CleanStep(step_id);
  if (const auto channel = peers_->ChannelTo(task.address))
    return channel->CleanStep(step_id, has_failed ? Channel::When::kLast : Channel::When::kAtLeisure);
  proto::CleanupGraphRequest request;
  request.set_step_id(step_id);
  Notify("CleanupGraph", {task, EncodeMessage(request)});
}

}  // namespace runnel
