#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "base/held_writes.h"
#include "base/timer.h"
#include "cluster/transport/channel/inbox.h"
#include "cluster/transport/channel/negotiation.h"
#include "cluster/transport/channel/outbox.h"
#include "cluster/transport/traffic.h"

namespace runnel {

// One end of the messages between two Runnel tasks. It lasts as long as its gRPC stream, which is also how a
// peer's death shows, whatever the carrier. Thread-safe, and it must be owned by a shared_ptr.
class Channel : public Carrier::Listener,
                public HeldWriter,
                public Inbox::Reader,
                public std::enable_shared_from_this<Channel> {
 public:
  enum class When : uint8_t {
    kNow,
    // As kNow, but within a WriteBatch it never writes, and so the caller may hold a lock.
    kHeld,
    // After all that was sent before, and with the next message or else within milliseconds.
    kAtLeisure,
    // After all that was sent before.
    kLast,
  };

  // A closed channel drops it.
  void Send(const channel::Head& head, Slices body = {}, When when = When::kNow);
  // Only the first call has an effect.
  void Close(const Status& reason) final;
  bool is_closed() const { return is_closed_; }

 protected:
  explicit Channel(std::shared_ptr<RpcStream> stream)
      : stream_(std::move(stream)), setup_(std::in_place, stream_) {}

  // Passes the stream's messages to OnGreeting, one at a time, until that calls StartCarrier.
  void ReadStream();
  void SendGreeting(const channel::Greeting& greeting);
  CarrierSetup& setup() { return *setup_; }
  void StartCarrier(std::shared_ptr<PathTraffic> traffic);

  // What OnGreeting or the Reader's methods throw closes the channel.
  virtual void OnGreeting(const channel::Greeting& greeting) = 0;
  virtual void OnClosed(const Status& reason) = 0;

 private:
  void OnStreamMessage(grpc::ByteBuffer& message);
  void Refuse(const Status& malformed);
  bool OnBytes(std::string_view bytes) final;
  std::span<char> Vacancy() final { return inbox_.Vacancy(); }
  void OnWritten() final;
  void Flush() final;
  void FlushSoon();

  const std::shared_ptr<RpcStream> stream_;
  // Only the stream's reader touches these two.
  std::optional<CarrierSetup> setup_;
  bool has_carrier_ = false;
  Inbox inbox_{*this};
  std::shared_ptr<PathTraffic> traffic_;
  std::atomic<bool> is_closed_{false};

  std::mutex mutex_;
  std::shared_ptr<Carrier> carrier_;
  std::vector<grpc::ByteBuffer> greetings_;
  Outbox outbox_;
  // Whether a frame or a greeting is being written, whose end flushes again.
  bool is_writing_ = false;
  std::optional<Timer> leisure_;
};

channel::Head HeadOf(channel::Head::Kind kind, uint64_t id);

// For a body that is a serialised request or reply.
Tensor PlaceForMessage(uint64_t bytes);

// An error in a Head, with its payloads.
void PutStatus(const Status& status, channel::Head& head);
Status StatusIn(const channel::Head& head);

}  // namespace runnel
