#include "cluster/worker/pull_service.h"

#include "base/timer.h"
#include "cluster/transport/pull_messages.h"
#include "proto/collective.pb.h"
#include "runtime/rendezvous_key.h"

namespace runnel {
namespace {

constexpr size_t kDefaultChunkBytes = 4096;

}  // namespace

void PullService::AddMethods(RpcServer::Methods& methods) {
  const auto add = [&](std::string_view name, void (PullService::*method)(const Call&)) {
    methods[Cat(kWorkerService, name)] = MakeHandler(shared_from_this(), method, Runs::kOnLoop);
  };
  add("RecvTensor", &PullService::RecvTensor);
  add("RecvBuf", &PullService::RecvBuf);
  add("MarkRecvFinished", &PullService::MarkRecvFinished);
}

// A session may have renamed this task, so only the incarnation tells whether a request is meant for it.
void PullService::CheckDevice(const std::string& name) const {
  const DeviceName device = DeviceName::Parse(name);
  Require(device.type == "CPU" && device.index && *device.index < host_.devices, host_.task,
          " has no device '", name, "'");
}

template <class Request>
std::optional<channel::Offer> PullService::Accept(const Request& request) const {
  channel::Offer offer;
  if (!request.transport_options().UnpackTo(&offer)) return std::nullopt;
  return AnswerOffer(
      host_.peers->options(), offer,
      request.client_locality().bus_id() == HostBusId() && request.server_locality().bus_id() == HostBusId());
}

void PullService::Hand(const Call& call, int64_t step_id, const std::shared_ptr<Mailbox>& mailbox,
                       const std::string& key, int64_t keeper_id, std::string_view receiver,
                       std::function<grpc::ByteBuffer(Tensor value)> encode) {
  auto answer = [steps = host_.steps,
                 traffic = host_.peers->traffic()->Of(TaskOfDevice(receiver), kStockPath), call, mailbox,
                 step_id, encode = std::move(encode)](Status status, Tensor value) {
    status = ReplyIfOk(*call, status, [&] {
      grpc::ByteBuffer reply = encode(std::move(value));
      traffic->sent_bytes += reply.Length();
      ++traffic->sent_frames;
      return reply;
    });
    if (!status.ok()) call->Fail(status);
    steps->EndReceive(step_id, *mailbox);
  };
  mailbox->Take(key, keeper_id, call->cancellation, std::move(answer));
}

void PullService::RecvTensor(const Call& call) {
  const auto request = TakeRequest<proto::RecvTensorRequest>(*call);
  const ParsedKey key = ParseRendezvousKey(request.rendezvous_key());
  CheckDevice(key.edge.send_device);
  if (key.edge.send_incarnation != host_.incarnation) {
    return call->Fail(PossiblyRestarted(Cat("the request is for another incarnation of ", host_.task,
                                            ", which has restarted; create a new session")));
  }
  if (auto acceptance = request.dma_ok() ? Accept(request) : std::nullopt)
    return call->Reply(EncodeTensorReply({.acceptance = std::move(acceptance)}));
  const int64_t id = request.request_id();
  const std::shared_ptr<Mailbox> mailbox = host_.steps->BeginReceive(request.step_id(), id);
  Hand(call, request.step_id(), mailbox, RendezvousKey(key.edge, key.position), id, key.edge.recv_device,
       [mailbox, id](Tensor value) {
         const bool require_ack = id != 0 && mailbox->WantsAcknowledgement(value);
         return EncodeTensorReply({std::move(value), require_ack, MicrosSince1970()});
       });
}

// A function may use a buffer's key again within the step, so nothing is kept for a repeat of the request.
void PullService::RecvBuf(const Call& call) {
  const auto request = TakeRequest<proto::RecvBufRequest>(*call);
  CheckDevice(request.src_device());
  const std::string& key = request.buf_rendezvous_key();
  const bool takes_any = request.src_incarnation() == 0 && key.find(';') != std::string::npos;
  if (request.src_incarnation() != host_.incarnation && !takes_any) {
    throw FailedPrecondition("RecvBuf expects a different device incarnation of ", host_.task,
                             ", which has restarted; create a new session");
  }
  if (auto acceptance = Accept(request))
    return call->Reply(EncodeBufferReply({.acceptance = std::move(acceptance)}, 0));
  host_.steps->RefuseRepeat(request.request_id());
  const std::shared_ptr<Mailbox> mailbox = host_.steps->BeginReceive(request.step_id(), 0);
  const int32_t chunk = host_.recv_buf_max_chunk;
  const size_t piece_bytes = chunk == 0 ? kDefaultChunkBytes : chunk < 0 ? SIZE_MAX : chunk;
  Hand(call, request.step_id(), mailbox, key, 0, request.dst_device(),
       [mailbox, request, piece_bytes](Tensor value) {
         Require(value.has_value() && IsPlain(value.dtype()), "'", request.buf_rendezvous_key(),
                 "' is no collective's buffer");
         if (value.byte_size() != static_cast<uint64_t>(request.num_bytes())) {
           const Status mismatch =
               Internal("Tensor Size Mismatch: ", request.src_device(), " has ", value.byte_size(),
                        " bytes where ", request.dst_device(), " expects ", request.num_bytes(),
                        "; give every member the same shape and dtype")
                   .status();
           mailbox->Close(mismatch);
           throw Error(mismatch);
         }
         return EncodeBufferReply({std::move(value), false, MicrosSince1970()}, piece_bytes);
       });
}

void PullService::MarkRecvFinished(const Call& call) {
  host_.steps->Acknowledge(TakeRequest<proto::MarkRecvFinishedRequest>(*call).request_id());
  ReplyEmpty(*call);
}

}  // namespace runnel
