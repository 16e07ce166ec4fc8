#include "cluster/server/channel_server.h"

#include "base/cancellable.h"
#include "cluster/transport/channel/tensor_message.h"

namespace runnel {

using channel::Head;

// The sending side of one subscription.
class ChannelServer::Pusher : public Mailbox::Subscriber {
 public:
  Pusher(std::shared_ptr<ChannelServer> channel, const Head& request, std::shared_ptr<Mailbox> mailbox)
      : channel_(std::move(channel)),
        id_(request.id()),
        step_id_(request.step_id()),
        mailbox_(std::move(mailbox)) {}

  void Push(const std::string& key, const Tensor& value) override {
    if (const std::string_view edge = LoopEdgeOfKey(key); !edge.empty()) {
      const std::lock_guard lock(mutex_);
      windows_[ToAbsl(edge)].bytes += ChargeFor(value);
    }
    Head head = HeadOf(Head::TENSOR, id_);
    head.set_name(key);
    head.set_sent_micros(MicrosSince1970());
    Slices body = PackTensor(value, head);
    channel_->Send(head, std::move(body));
  }

  void Pace(const std::string& key, Cancellation& cancellation, const StatusCallback& done) override {
    const absl::string_view edge = ToAbsl(LoopEdgeOfKey(key));
    std::unique_lock lock(mutex_);
    if (windows_[edge].bytes <= kWindowBytes) {
      lock.unlock();
      return done({});
    }
    lock.unlock();
    const StatusCallback resume = Cancellable(cancellation, done);
    lock.lock();
    Window& window = windows_[edge];
    if (window.bytes > kWindowBytes && !has_left_) return window.waiting.push_back(resume);
    lock.unlock();
    resume({});
  }

  void Credit(const std::string& edge, uint64_t bytes) {
    std::unique_lock lock(mutex_);
    const auto found = windows_.find(edge);
    if (found == windows_.end()) return;
    Window& window = found->second;
    window.bytes -= std::min(bytes, window.bytes);
    if (window.bytes > kWindowBytes) return;
    const std::vector<StatusCallback> waiting = std::exchange(window.waiting, {});
    lock.unlock();
    for (const StatusCallback& resume : waiting) resume({});
  }

  void End(const Status& reason, bool is_routine) override {
    if (channel_->FindPusher(id_, true) == nullptr) return;
    channel_->SendEnd(id_, reason, is_routine ? When::kAtLeisure : When::kLast);
    Leave();
  }

  // Whoever takes it from the channel's table calls this.
  void Leave() {
    mailbox_->Unsubscribe(*this);
    channel_->host_->worker->steps().EndReceive(step_id_, *mailbox_);
    std::unique_lock lock(mutex_);
    has_left_ = true;
    const auto windows = std::exchange(windows_, {});
    lock.unlock();
    for (const auto& entry : windows) {
      for (const StatusCallback& resume : entry.second.waiting) resume({});
    }
  }

 private:
  // What an edge has sent and its receiver has not yet used.
  struct Window {
    uint64_t bytes = 0;
    std::vector<StatusCallback> waiting;
  };

  const std::shared_ptr<ChannelServer> channel_;
  const uint64_t id_;
  const int64_t step_id_;
  const std::shared_ptr<Mailbox> mailbox_;
  std::mutex mutex_;
  absl::flat_hash_map<std::string, Window> windows_;
  bool has_left_ = false;
};

void ChannelServer::OnGreeting(const channel::Greeting& greeting) {
  Peers& peers = *host_->peers;
  if (peer_task_) {
    setup().Connect(greeting);
    return StartCarrier(peers.traffic()->Of(*peer_task_, CarrierName(setup().kind())));
  }
  peer_task_ = greeting.task();
  const auto chosen = AnswerOffer(peers.options(), greeting.offer(), greeting.bus_id() == HostBusId());
  if (!chosen) throw InvalidArgument("the peer has version ", greeting.offer().version(), " of the channel");
  channel::Greeting answer;
  answer.set_task(host_->worker->task());
  answer.set_incarnation(host_->worker->incarnation());
  setup().Prepare(peers.options(), chosen->carriers(0), greeting, false, answer);
  SendGreeting(answer);
}

Tensor ChannelServer::PlaceFor(const Head& head, uint64_t bytes) {
  return head.kind() == Head::CALL ? PlaceForMessage(bytes) : Tensor();
}

void ChannelServer::OnMessage(const Head& head, Tensor body) {
  switch (head.kind()) {
    case Head::PING:
      Require(!std::exchange(has_echoed_, true), "a second ping has come");
      return Send(head);
    case Head::CALL:
      return StartCall(head, std::move(body));
    case Head::CANCEL:
      if (const auto call = TakeCall(head.id()))
        call->cancellation.Cancel(absl::CancelledError("the caller cancelled the request, or timed out"));
      return;
    case Head::CLEAN:
      return host_->worker->CleanStep(head.step_id());
    case Head::SUBSCRIBE:
      return Subscribe(head);
    case Head::UNSUBSCRIBE:
      if (const auto pusher = FindPusher(head.id(), true)) pusher->Leave();
      return;
    case Head::CREDIT:
      if (const auto pusher = FindPusher(head.id(), false)) pusher->Credit(head.name(), head.credit());
      return;
    default:
      throw InvalidArgument("a message of kind ", static_cast<int>(head.kind()), " cannot come this way");
  }
}

void ChannelServer::StartCall(const Head& head, Tensor request) {
  const auto method = host_->methods.find(head.name());
  Require(method != host_->methods.end(), "a channel does not carry the call '", head.name(), "'");
  const auto self = std::static_pointer_cast<ChannelServer>(shared_from_this());
  const auto call =
      std::make_shared<ServerCall>([self, id = head.id()](const Status& status, grpc::ByteBuffer& bytes) {
        if (self->TakeCall(id) == nullptr) return;
        Head reply = HeadOf(Head::REPLY, id);
        PutStatus(status, reply);
        self->Send(reply, SlicesOf(bytes));
      });
  call->request = BufferOf(SliceOf(std::move(request)));
  {
    const std::lock_guard lock(mutex_);
    if (is_closed()) return;
    Require(calls_.try_emplace(head.id(), call).second, "two calls have the id ", head.id());
  }
  method->second(call);
}

void ChannelServer::Subscribe(const Head& head) {
  std::shared_ptr<Mailbox> mailbox;
  const Status status = Capture([&] { mailbox = host_->worker->steps().BeginReceive(head.step_id(), 0); });
  if (!status.ok()) return SendEnd(head.id(), status, When::kLast);
  const auto pusher =
      std::make_shared<Pusher>(std::static_pointer_cast<ChannelServer>(shared_from_this()), head, mailbox);
  std::unique_lock lock(mutex_);
  const bool is_listed = !is_closed() && pushers_.try_emplace(head.id(), pusher).second;
  lock.unlock();
  if (is_listed) return mailbox->Subscribe(head.name(), pusher);
  pusher->Leave();
  Require(is_closed(), "two subscriptions have the id ", head.id());
}

void ChannelServer::SendEnd(uint64_t id, const Status& reason, When when) {
  Head head = HeadOf(Head::END, id);
  PutStatus(reason, head);
  Send(head, {}, when);
}

std::shared_ptr<ServerCall> ChannelServer::TakeCall(uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto call = calls_.extract(id);
  return call.empty() ? nullptr : call.mapped();
}

std::shared_ptr<ChannelServer::Pusher> ChannelServer::FindPusher(uint64_t id, bool forgets) {
  const std::lock_guard lock(mutex_);
  const auto found = pushers_.find(id);
  if (found == pushers_.end()) return nullptr;
  std::shared_ptr<Pusher> pusher = found->second;
  if (forgets) pushers_.erase(found);
  return pusher;
}

void ChannelServer::OnClosed(const Status& reason) {
  std::unique_lock lock(mutex_);
  const auto calls = std::exchange(calls_, {});
  const auto pushers = std::exchange(pushers_, {});
  lock.unlock();
  for (const auto& call : calls) call.second->cancellation.Cancel(reason);
  for (const auto& pusher : pushers) pusher.second->Leave();
}

}  // namespace runnel
