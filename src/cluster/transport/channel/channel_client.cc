#include "cluster/transport/channel/channel_client.h"

#include <algorithm>

#include "cluster/transport/channel/tensor_message.h"

namespace runnel {

using channel::Head;

Subscription::~Subscription() {
  channel_->Unsubscribe(id_);
  arrived_->Close(absl::AbortedError("the step has been cleaned up; run a new step"));
}

void Subscription::Take(const std::string& key, Cancellation& cancellation, Rendezvous::Received done,
                        Tensor place) {
  if (const std::string_view edge = LoopEdgeOfKey(key); !edge.empty()) {
    done = [weak = weak_from_this(), edge = std::string(edge), inner = std::move(done)](Status status,
                                                                                        Tensor value) {
      if (const auto self = weak.lock(); self != nullptr && status.ok()) self->GiveCredit(edge, value);
      inner(std::move(status), std::move(value));
    };
  }
  arrived_->Take(key, 0, cancellation, std::move(done), std::move(place));
}

void Subscription::GiveCredit(const std::string& edge, const Tensor& value) {
  std::unique_lock lock(mutex_);
  uint64_t& owed = owed_credit_[edge];
  owed += ChargeFor(value);
  if (owed < kWindowBytes / 2) return;
  Head head = HeadOf(Head::CREDIT, id_);
  head.set_name(edge);
  head.set_credit(std::exchange(owed, 0));
  lock.unlock();
  channel_->Send(head);
}

void Subscription::Deliver(const Head& head, Tensor value) {
  if (keeps_times_) {
    const std::lock_guard lock(mutex_);
    sent_micros_[head.name()] = head.sent_micros();
  }
  const Status status = Capture([&] { arrived_->Put(head.name(), std::move(value)); });
  if (!status.ok()) arrived_->Close(status);
}

int64_t Subscription::TakeSentMicros(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = sent_micros_.extract(key);
  return found.empty() ? 0 : found.mapped();
}

void ChannelClient::Open() {
  channel::Greeting greeting;
  *greeting.mutable_offer() = MakeOffer(opening_.options);
  greeting.set_bus_id(HostBusId());
  greeting.set_task(opening_.own_task);
  greeting.set_challenge(setup().challenge());
  SendGreeting(greeting);
  ReadStream();
}

void ChannelClient::OnGreeting(const channel::Greeting& greeting) {
  const std::optional<channel::Offer> chosen = AnswerOffer(opening_.options, greeting.offer(), true);
  if (!chosen) throw InvalidArgument("the peer chose a carrier that was not offered");
  peer_incarnation_ = greeting.incarnation();
  channel::Greeting answer;
  setup().Prepare(opening_.options, chosen->carriers(0), greeting, true, answer);
  tried_carrier_ = setup().kind();
  SendGreeting(answer);
  Send(HeadOf(Head::PING, 0));
  StartCarrier(opening_.traffic->Of(greeting.task(), CarrierName(setup().kind())));
}

void ChannelClient::ReportOpening(const Status& status) {
  std::unique_lock lock(mutex_);
  const StatusCallback opened = std::exchange(opening_.opened, nullptr);
  lock.unlock();
  if (opened) opened(status);
}

void ChannelClient::GiveUpOpening(const Status& reason) {
  std::unique_lock lock(mutex_);
  const bool is_opening = opening_.opened != nullptr;
  lock.unlock();
  if (is_opening) Close(reason);
}

bool ChannelClient::IsWaiting() {
  const std::lock_guard lock(mutex_);
  return !calls_.empty() || !subscriptions_.empty();
}

void ChannelClient::Call(std::string_view method, const grpc::ByteBuffer& request, Cancellation& cancellation,
                         RpcClient::Done done) {
  const auto self = std::static_pointer_cast<ChannelClient>(shared_from_this());
  // The reply waits here until it is known to have come before the cancellation.
  const auto reply = std::make_shared<grpc::ByteBuffer>();
  const WriteBatch batch;
  std::unique_lock lock(mutex_);
  const uint64_t id = ++last_id_;
  lock.unlock();
  const StatusCallback finish =
      Cancellable(cancellation, [self, id, reply, done = std::move(done)](const Status& status) {
        std::unique_lock relock(self->mutex_);
        const auto unanswered = self->calls_.extract(id);
        relock.unlock();
        if (!unanswered.empty()) self->Send(HeadOf(Head::CANCEL, id), {}, When::kLast);
        grpc::ByteBuffer none;
        done(status, status.ok() ? *reply : none);
      });
  lock.lock();
  if (const Status refusal = cancellation.cancelled() ? cancellation.reason() : close_reason_;
      !refusal.ok()) {
    lock.unlock();
    return finish(refusal);
  }
  calls_[id] = [reply, finish](const Status& status, grpc::ByteBuffer& bytes) {
    reply->Swap(&bytes);
    finish(status);
  };
  Head head = HeadOf(Head::CALL, id);
  head.set_name(std::string(method));
  // Under the lock, so that no CANCEL comes first.
  Send(head, SlicesOf(request), When::kHeld);
}

void ChannelClient::EndCall(uint64_t id, const Status& status, grpc::ByteBuffer reply) {
  std::unique_lock lock(mutex_);
  const auto call = calls_.extract(id);
  lock.unlock();
  if (!call.empty()) call.mapped()(status, reply);
}

void ChannelClient::CleanStep(int64_t step_id, When when) {
  Head head = HeadOf(Head::CLEAN, 0);
  head.set_step_id(step_id);
  Send(head, {}, when);
}

std::shared_ptr<Subscription> ChannelClient::Subscribe(int64_t step_id, std::string_view task,
                                                       bool keeps_times) {
  std::unique_lock lock(mutex_);
  Head head = HeadOf(Head::SUBSCRIBE, ++last_id_);
  auto subscription = std::make_shared<Subscription>(
      std::static_pointer_cast<ChannelClient>(shared_from_this()), head.id(), keeps_times);
  subscriptions_[head.id()] = subscription;
  if (!close_reason_.ok()) subscription->arrived_->End(close_reason_);
  lock.unlock();
  head.set_step_id(step_id);
  head.set_name(std::string(task));
  Send(head, {}, When::kHeld);
  return subscription;
}

void ChannelClient::Unsubscribe(uint64_t id) {
  std::unique_lock lock(mutex_);
  const bool was_open = subscriptions_.erase(id) > 0;
  lock.unlock();
  if (was_open) Send(HeadOf(Head::UNSUBSCRIBE, id), {}, When::kAtLeisure);
}

std::shared_ptr<Subscription> ChannelClient::FindSubscription(uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto found = subscriptions_.find(id);
  return found == subscriptions_.end() ? nullptr : found->second.lock();
}

Tensor ChannelClient::PlaceFor(const Head& head, uint64_t bytes) {
  if (head.kind() == Head::REPLY) return PlaceForMessage(bytes);
  const auto subscription = head.kind() == Head::TENSOR ? FindSubscription(head.id()) : nullptr;
  if (subscription == nullptr) return {};
  try {
    Mailbox& arrived = *subscription->arrived_;
    return PlaceForTensor(head, bytes, bytes > kMaxWholeBodyBytes ? arrived.PlaceFor(head.name()) : Tensor());
  } catch (const Error& error) {
    if (error.code() != Code::kResourceExhausted) throw;
    subscription->arrived_->Close(error.status());
    return {};
  }
}

void ChannelClient::OnMessage(const Head& head, Tensor body) {
  switch (head.kind()) {
    case Head::PING:
      return ReportOpening({});
    case Head::REPLY:
      return EndCall(head.id(), StatusIn(head), BufferOf(SliceOf(std::move(body))));
    case Head::TENSOR:
      if (const auto subscription = FindSubscription(head.id()))
        subscription->Deliver(head, UnpackTensor(head, std::move(body)));
      return;
    case Head::END: {
      Require(head.code() != 0, "a subscription ends with no reason");
      const auto subscription = FindSubscription(head.id());
      std::unique_lock lock(mutex_);
      subscriptions_.erase(head.id());
      lock.unlock();
      if (subscription != nullptr) subscription->arrived_->End(StatusIn(head));
      return;
    }
    default:
      throw InvalidArgument("a message of kind ", static_cast<int>(head.kind()), " cannot come this way");
  }
}

void ChannelClient::OnClosed(const Status& reason) {
  std::unique_lock lock(mutex_);
  close_reason_ = reason;
  const auto calls = std::exchange(calls_, {});
  const auto subscriptions = std::exchange(subscriptions_, {});
  lock.unlock();
  ReportOpening(reason);
  for (const auto& call : calls) {
    grpc::ByteBuffer none;
    call.second(reason, none);
  }
  for (const auto& entry : subscriptions) {
    if (const auto subscription = entry.second.lock()) subscription->arrived_->End(reason);
  }
}

}  // namespace runnel
