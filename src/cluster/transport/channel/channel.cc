#include "cluster/transport/channel/channel.h"

#include "base/log.h"
#include "cluster/transport/rpc_message.h"
#include "cluster/transport/rpc_status.h"

namespace runnel {
namespace {

constexpr std::chrono::milliseconds kLeisure(10);
// More than this gains nothing from waiting for company.
constexpr size_t kMostHeldBytes = 192 << 10;

}  // namespace

void Channel::ReadStream() {
  const auto self = shared_from_this();
  stream_->Read([self](grpc::ByteBuffer& message) { self->OnStreamMessage(message); },
                [self](const Status& reason) {
                  self->Close(reason);
                  self->setup_.reset();
                });
}

void Channel::OnStreamMessage(grpc::ByteBuffer& message) {
  if (is_closed_) return;
  const WriteBatch batch;
  if (has_carrier_ && setup_->kind() == channel::STREAM) {
    for (const grpc::Slice& slice : SlicesOf(message)) OnBytes(ViewOf(slice));
    return;
  }
  const Status status = Capture([&] {
    Require(!has_carrier_, "a message came outside the carrier");
    OnGreeting(Decoded<channel::Greeting>(message));
  });
  if (!status.ok()) Refuse(status);
}

void Channel::SendGreeting(const channel::Greeting& greeting) {
  std::unique_lock lock(mutex_);
  greetings_.push_back(EncodeMessage(greeting));
  lock.unlock();
  Flush();
}

void Channel::StartCarrier(std::shared_ptr<PathTraffic> traffic) {
  traffic_ = std::move(traffic);
  has_carrier_ = true;
  std::unique_lock lock(mutex_);
  if (is_closed_) return;
  carrier_ = setup_->carrier();
  carrier_->Start(shared_from_this());
  lock.unlock();
  Flush();
}

void Channel::Send(const channel::Head& head, Slices body, When when) {
  std::unique_lock lock(mutex_);
  if (is_closed_) return;
  when == When::kNow || when == When::kHeld ? outbox_.Add(head, std::move(body)) : outbox_.AddLast(head);
  if (is_writing_) return;
  if (when == When::kAtLeisure) return FlushSoon();
  const bool is_full = when == When::kNow && outbox_.small_bytes() >= kMostHeldBytes;
  lock.unlock();
  is_full ? Flush() : HoldWrite(shared_from_this());
}

void Channel::FlushSoon() {
  if (leisure_) return;
  leisure_.emplace(kLeisure, [weak = weak_from_this()] {
    const auto self = weak.lock();
    if (self == nullptr) return;
    std::unique_lock lock(self->mutex_);
    self->leisure_.reset();
    lock.unlock();
    self->Flush();
  });
}

void Channel::Flush() {
  std::unique_lock lock(mutex_);
  if (is_writing_) return;
  if (!greetings_.empty()) {
    is_writing_ = true;
    stream_->Write(greetings_.front(), [self = shared_from_this()] { self->OnWritten(); });
    greetings_.erase(greetings_.begin());
    return;
  }
  if (carrier_ == nullptr) return;
  const std::shared_ptr<Carrier> carrier = carrier_;
  while (!outbox_.empty()) {
    is_writing_ = true;
    Slices frame = outbox_.TakeFrame(carrier->frame_bytes());
    lock.unlock();
    traffic_->sent_bytes += SizeOf(frame);
    ++traffic_->sent_frames;
    if (!carrier->Write(std::move(frame))) return;
    lock.lock();
    is_writing_ = false;
  }
}

void Channel::OnWritten() {
  std::unique_lock lock(mutex_);
  is_writing_ = false;
  lock.unlock();
  Flush();
}

bool Channel::OnBytes(std::string_view bytes) {
  if (is_closed_) return false;
  traffic_->received_bytes += bytes.size();
  const Status status = Capture([&] { inbox_.Consume(bytes); });
  if (!status.ok()) Refuse(status);
  return inbox_.IsWithinMessage();
}

void Channel::Refuse(const Status& malformed) {
  const Status reason = Unavailable("the channel was closed: ", malformed.message()).status();
  LogWarningOnce(ToStd(reason.message()));
  Close(reason);
}

void Channel::Close(const Status& reason) {
  const auto keeps_alive = shared_from_this();
  std::unique_lock lock(mutex_);
  if (is_closed_.exchange(true)) return;
  const std::shared_ptr<Carrier> carrier = std::move(carrier_);
  const Outbox freed_after_unlocking = std::exchange(outbox_, {});
  lock.unlock();
  if (carrier != nullptr) carrier->Stop();
  stream_->Cancel();
  OnClosed(reason);
}

channel::Head HeadOf(channel::Head::Kind kind, uint64_t id) {
  channel::Head head;
  head.set_kind(kind);
  head.set_id(id);
  return head;
}

Tensor PlaceForMessage(uint64_t bytes) {
  Require(bytes <= INT32_MAX, "a request or reply cannot have ", bytes, " bytes");
  return {DType::kUInt8, {static_cast<int64_t>(bytes)}};
}

void PutStatus(const Status& status, channel::Head& head) {
  if (status.ok()) return;
  head.set_code(static_cast<int>(status.code()));
  head.set_message(WireMessage(status));
  head.set_details(EncodePayloads(status));
}

Status StatusIn(const channel::Head& head) {
  return WithPayloads({static_cast<Code>(head.code()), head.message()}, head.details());
}

}  // namespace runnel
