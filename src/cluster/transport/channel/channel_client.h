#pragma once

#include <absl/container/flat_hash_map.h>

#include "base/cancellable.h"
#include "cluster/transport/channel/channel.h"
#include "cluster/transport/rpc_client.h"
#include "runtime/mailbox.h"

namespace runnel {

class ChannelClient;

// All that one step sends from a peer to this task, which the peer pushes as it comes to exist. Thread-safe.
class Subscription : public std::enable_shared_from_this<Subscription> {
 public:
  Subscription(std::shared_ptr<ChannelClient> channel, uint64_t id, bool keeps_times)
      : channel_(std::move(channel)), id_(id), keeps_times_(keeps_times) {}
  ~Subscription();

  const ChannelClient& channel() const { return *channel_; }

  // As Mailbox::Take.
  void Take(const std::string& key, Cancellation& cancellation, Rendezvous::Received done, Tensor place);
  // When a tensor that has come was sent, if times are kept. It tells only once.
  int64_t TakeSentMicros(const std::string& key);

 private:
  friend class ChannelClient;

  void Deliver(const channel::Head& head, Tensor value);
  void GiveCredit(const std::string& edge, const Tensor& value);

  const std::shared_ptr<ChannelClient> channel_;
  const uint64_t id_;
  const bool keeps_times_;
  const std::shared_ptr<Mailbox> arrived_ = std::make_shared<Mailbox>();
  std::mutex mutex_;
  absl::flat_hash_map<std::string, uint64_t> owed_credit_;
  absl::flat_hash_map<std::string, int64_t> sent_micros_;
};

// The end of a channel that opens it, makes calls and subscribes.
class ChannelClient : public Channel {
 public:
  struct Setup {
    std::string own_task;
    ChannelOptions options;
    std::shared_ptr<Traffic> traffic;
    // Called once: when the carrier has worked both ways, or with why the channel closed before that.
    StatusCallback opened;
  };

  ChannelClient(std::shared_ptr<RpcStream> stream, Setup setup)
      : Channel(std::move(stream)), opening_(std::move(setup)) {}

  void Open();
  // Closes it, unless it has opened.
  void GiveUpOpening(const Status& reason);
  // Both are valid once it has opened.
  uint64_t peer_incarnation() const { return peer_incarnation_; }
  channel::Carrier tried_carrier() const { return tried_carrier_; }
  // Whether anything waits for the peer.
  bool IsWaiting();

  // As RpcClient::Call.
  void Call(std::string_view method, const grpc::ByteBuffer& request, Cancellation& cancellation,
            RpcClient::Done done);
  // Cleans a step up. Nothing waits for the answer.
  void CleanStep(int64_t step_id, When when);
  std::shared_ptr<Subscription> Subscribe(int64_t step_id, std::string_view task, bool keeps_times);

 private:
  friend class Subscription;

  void OnGreeting(const channel::Greeting& greeting) override;
  Tensor PlaceFor(const channel::Head& head, uint64_t bytes) override;
  void OnMessage(const channel::Head& head, Tensor body) override;
  void OnClosed(const Status& reason) override;

  void ReportOpening(const Status& status);
  void EndCall(uint64_t id, const Status& status, grpc::ByteBuffer reply);
  std::shared_ptr<Subscription> FindSubscription(uint64_t id);
  void Unsubscribe(uint64_t id);

  Setup opening_;
  uint64_t peer_incarnation_ = 0;
  std::atomic<channel::Carrier> tried_carrier_{channel::STREAM};

  std::mutex mutex_;
  Status close_reason_;
  uint64_t last_id_ = 0;
  absl::flat_hash_map<uint64_t, RpcClient::Done> calls_;
  absl::flat_hash_map<uint64_t, std::weak_ptr<Subscription>> subscriptions_;
};

}  // namespace runnel
