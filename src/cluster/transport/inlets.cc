#include "cluster/transport/inlets.h"

#include <absl/strings/match.h>

#include "base/hash.h"
#include "cluster/transport/pull_messages.h"
#include "cluster/transport/rpc_message.h"
#include "cluster/transport/rpc_status.h"
#include "graph/device_name.h"
#include "proto/collective.pb.h"
#include "proto/worker.pb.h"

namespace runnel {
namespace {

// Nothing waits for the answer: if it is lost, the step's cleanup frees the tensor.
void Acknowledge(RpcClient& client, const std::string& address, int64_t request_id) {
  proto::MarkRecvFinishedRequest request;
  request.set_request_id(request_id);
  client.Call(address, Cat(kWorkerService, "MarkRecvFinished"), EncodeMessage(request));
}

// A failure that goes round a ring keeps to its first cause.
Status Explain(const Status& status, const TransferEdge& edge, const std::string& address) {
  if (absl::StrContains(status.message(), ToAbsl(kReceiveFailure))) return status;
  const char* remedy = status.code() == Code::kUnavailable ? "; check that the task is running" : "";
  return {status.code(), Cat(kReceiveFailure, edge.tensor_name, "' from ", TaskOfDevice(edge.send_device),
                             " at ", address, ": ", status.message(), remedy)};
}

// The sender's clock may differ, so its time counts only within the wait.
void Record(const Wanted& wanted, const Tensor& value, int64_t asked_micros, int64_t sent_micros) {
  const int64_t now = MicrosSince1970();
  const size_t size = value.has_value() ? value.byte_size() : 0;
  (*wanted.on_transfer)({wanted.edge, size, std::min(std::max(sent_micros, asked_micros), now), now});
}

// The localities tell where the caller is, and where the sender must be for shared memory.
template <class Request>
void AddOffer(const ChannelOptions& options, Request& request) {
  request.mutable_transport_options()->PackFrom(MakeOffer(options));
  request.mutable_client_locality()->set_bus_id(HostBusId());
  if (options.allows_shared_memory) request.mutable_server_locality()->set_bus_id(HostBusId());
}

}  // namespace

Inlets::Route& Inlets::RouteOf(const Wanted& wanted) {
  const std::string_view own_task = TaskOfDevice(wanted.edge->recv_device);
  auto route = routes_.lower_bound(*wanted.address);
  for (; route != routes_.end() && route->first == *wanted.address; ++route) {
    if (route->second.own_task == own_task) return route->second;
  }
  return routes_.emplace(*wanted.address, Route{std::string(own_task)})->second;
}

void Inlets::Receive(Wanted wanted) {
  if (always_pulls_ || wanted.kind == Wanted::kStockBuffer) return Pull(std::move(wanted), false);
  const WriteBatch batch;
  std::unique_lock lock(mutex_);
  Route& route = RouteOf(wanted);
  if (route.subscription == nullptr && !route.pulls) {
    if (const auto channel = peers_->ChannelTo(*wanted.address)) {
      route.subscription = channel->Subscribe(step_id_, route.own_task, wanted.on_transfer != nullptr);
    } else {
      route.pulls = peers_->HasRefused(*wanted.address);
    }
  }
  const std::shared_ptr<Subscription> subscription = route.subscription;
  const bool pulls = route.pulls;
  lock.unlock();
  subscription != nullptr ? Await(std::move(wanted), subscription) : Pull(std::move(wanted), !pulls);
}

void Inlets::Await(Wanted wanted, const std::shared_ptr<Subscription>& subscription) {
  const TransferEdge& edge = *wanted.edge;
  const bool takes_any = wanted.kind == Wanted::kBuffer && edge.send_incarnation == 0;
  if (!takes_any && edge.send_incarnation != subscription->channel().peer_incarnation()) {
    const Status restarted =
        absl::AbortedError("it has restarted, and is another incarnation; create a new session");
    return wanted.done(Explain(restarted, edge, *wanted.address), {});
  }
  Rendezvous::Received done = [&edge, address = wanted.address, inner = std::move(wanted.done)](
                                  const Status& status, Tensor value) {
    inner(status.ok() ? status : Explain(status, edge, *address), std::move(value));
  };
  if (wanted.on_transfer != nullptr) {
    done = [wanted, weak = std::weak_ptr(subscription), asked = MicrosSince1970(), inner = std::move(done)](
               const Status& status, Tensor value) {
      const auto source = weak.lock();
      if (status.ok() && source != nullptr) Record(wanted, value, asked, source->TakeSentMicros(wanted.key));
      inner(status, std::move(value));
    };
  }
  subscription->Take(wanted.key, *wanted.cancellation, std::move(done), std::move(wanted.place));
}

void Inlets::Pull(Wanted wanted, bool offers_channel) {
  static const std::string tensor_method = Cat(kWorkerService, "RecvTensor");
  static const std::string buffer_method = Cat(kWorkerService, "RecvBuf");
  const auto id = static_cast<int64_t>(RandomId());
  const auto encode = [&](auto& request) {
    request.set_step_id(step_id_);
    request.set_request_id(id);
    if (offers_channel) AddOffer(peers_->options(), request);
    return EncodeMessage(request);
  };
  grpc::ByteBuffer bytes;
  if (wanted.kind == Wanted::kTensor) {
    proto::RecvTensorRequest request;
    request.set_rendezvous_key(wanted.key);
    request.set_dma_ok(offers_channel);
    bytes = encode(request);
  } else {
    proto::RecvBufRequest request;
    request.set_buf_rendezvous_key(wanted.key);
    request.set_num_bytes(static_cast<int64_t>(wanted.place.byte_size()));
    request.set_src_device(wanted.edge->send_device);
    request.set_dst_device(wanted.edge->recv_device);
    request.set_src_incarnation(wanted.edge->send_incarnation);
    bytes = encode(request);
  }
  const std::string& method = wanted.kind == Wanted::kTensor ? tensor_method : buffer_method;
  const std::string& address = *wanted.address;
  Cancellation* const cancellation = wanted.cancellation;
  const int64_t asked = wanted.on_transfer != nullptr ? MicrosSince1970() : 0;
  peers_->rpc()->Call(address, method, bytes, cancellation,
                      [self = shared_from_this(), wanted = std::move(wanted), id, asked](
                          Status status, grpc::ByteBuffer& reply) mutable {
                        self->OnPulled(wanted, id, asked, std::move(status), reply);
                      });
}

void Inlets::OnPulled(Wanted& wanted, int64_t request_id, int64_t asked_micros, Status status,
                      grpc::ByteBuffer& bytes) {
  TensorReply reply;
  if (status.ok()) {
    peers_->traffic()->Of(TaskOfDevice(wanted.edge->send_device), kStockPath)->received_bytes +=
        bytes.Length();
    status = Capture([&] {
      reply =
          wanted.kind == Wanted::kTensor ? DecodeTensorReply(bytes) : DecodeBufferReply(bytes, wanted.place);
    });
  }
  if (!status.ok()) return wanted.done(Explain(status, *wanted.edge, *wanted.address), {});
  if (reply.acceptance) return AwaitChannel(std::move(wanted));
  if (reply.require_ack) Acknowledge(*peers_->rpc(), *wanted.address, request_id);
  if (wanted.on_transfer != nullptr) Record(wanted, reply.value, asked_micros, reply.send_start_micros);
  wanted.place = {};
  wanted.done({}, std::move(reply.value));
}

void Inlets::AwaitChannel(Wanted wanted) {
  const std::string address = *wanted.address;
  Cancellation& cancellation = *wanted.cancellation;
  const auto ask_again = [self = shared_from_this(), wanted = std::move(wanted)](const Status&) {
    if (wanted.cancellation->cancelled()) return wanted.done(wanted.cancellation->reason(), {});
    self->Receive(wanted);
  };
  peers_->OpenChannel(address, Cancellable(cancellation, ask_again));
}

}  // namespace runnel
