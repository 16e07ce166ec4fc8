#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>

#include "cluster/transport/channel/channel_client.h"

namespace runnel {

// How a task reaches the others: by gRPC calls, and by a channel to each address that accepts one.
// Thread-safe, and it must be owned by a shared_ptr.
class Peers : public std::enable_shared_from_this<Peers> {
 public:
  Peers(std::string own_task, ChannelOptions options, std::shared_ptr<RpcClient> rpc)
      : own_task_(std::move(own_task)), options_(std::move(options)), rpc_(std::move(rpc)) {}

  const std::shared_ptr<RpcClient>& rpc() const { return rpc_; }
  const ChannelOptions& options() const { return options_; }
  const std::shared_ptr<Traffic>& traffic() const { return traffic_; }

  // Null unless one is open.
  std::shared_ptr<ChannelClient> ChannelTo(const std::string& address) const;
  // Whether opening one has failed too lately to try again.
  bool HasRefused(const std::string& address) const;
  // For a peer that is known to be Runnel. Calls `done`, which may be null, within seconds.
  void OpenChannel(const std::string& address, StatusCallback done);

 private:
  struct Peer {
    std::shared_ptr<ChannelClient> channel;
    bool is_opening = false;
    std::vector<StatusCallback> waiting;
    std::optional<Timer> patience;
    Timer::Clock::time_point refused_until;
  };

  void Attempt(const std::string& address, const ChannelOptions& options);
  void EndAttempt(const std::string& address, const Status& status);

  const std::string own_task_;
  const ChannelOptions options_;
  const std::shared_ptr<RpcClient> rpc_;
  const std::shared_ptr<Traffic> traffic_ = std::make_shared<Traffic>();
  mutable std::mutex mutex_;
  std::map<std::string, Peer> peers_;
};

}  // namespace runnel
