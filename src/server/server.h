#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "base/files.h"
#include "proto/config.pb.h"
#include "transport/channel/options.h"
#include "transport/cluster.h"

namespace runnel {

class Coordination;
class EagerService;
class MasterService;
class RpcClient;
class RpcServer;
class WorkerService;

struct ServerOptions {
  Cluster cluster;
  FileAccess files;
  // A peer that is asked for a sign of life, and gives none for this long, counts as lost.
  std::chrono::milliseconds peer_timeout{15'000};
  // It sets the task's devices, and the defaults of the sessions that it is master of.
  proto::ConfigProto config;
  ChannelOptions channel;
};

// One task of a cluster, both master and worker. It answers from construction, which throws if it cannot
// listen.
class Server {
 public:
  explicit Server(ServerOptions options);
  // Answers the pending calls with UNAVAILABLE and cancels the steps. A kernel may still be running.
  ~Server();

  // "HOST:PORT", with the port that was chosen if the cluster gave 0.
  const std::string& address() const { return address_; }

 private:
  std::string address_;
  std::unique_ptr<RpcServer> rpc_server_;
  std::shared_ptr<RpcClient> client_;
  std::shared_ptr<Coordination> coordination_;
  std::shared_ptr<WorkerService> worker_;
  std::shared_ptr<MasterService> master_;
  std::shared_ptr<EagerService> eager_;
};

}  // namespace runnel
