#pragma once

#include <absl/container/flat_hash_map.h>

#include "cluster/rpc/rpc_server.h"
#include "cluster/transport/channel/channel.h"
#include "cluster/worker/worker_service.h"

namespace runnel {

// The end of a channel that answers calls and pushes tensors.
class ChannelServer : public Channel {
 public:
  struct Host {
    std::shared_ptr<WorkerService> worker;
    std::shared_ptr<Peers> peers;
    // Those that a channel may call.
    RpcServer::Methods methods;
  };

  ChannelServer(std::shared_ptr<RpcStream> stream, std::shared_ptr<const Host> host)
      : Channel(std::move(stream)), host_(std::move(host)) {}

  void Start() { ReadStream(); }

 private:
  class Pusher;

  void OnGreeting(const channel::Greeting& greeting) override;
  Tensor PlaceFor(const channel::Head& head, uint64_t bytes) override;
  void OnMessage(const channel::Head& head, Tensor body) override;
  void OnClosed(const Status& reason) override;

  void StartCall(const channel::Head& head, Tensor request);
  void Subscribe(const channel::Head& head);
  void SendEnd(uint64_t id, const Status& reason, When when);
  std::shared_ptr<ServerCall> TakeCall(uint64_t id);
  std::shared_ptr<Pusher> FindPusher(uint64_t id, bool forgets);

  const std::shared_ptr<const Host> host_;
  std::optional<std::string> peer_task_;
  bool has_echoed_ = false;

  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<ServerCall>> calls_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<Pusher>> pushers_;
};

}  // namespace runnel
