#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "base/file_access.h"
#include "cluster/transport/access.h"
#include "cluster/transport/channel/options.h"
#include "cluster/transport/cluster.h"
#include "proto/config.pb.h"
#include "proto/status.pb.h"

namespace runnel {

class Coordination;
class DataServiceClient;
class EagerService;
class Housekeeper;
class HttpPage;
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
  // Whether channels may have sockets of their own. With TLS they never do.
  bool allows_socket = true;
  ChannelOptions channel;
  Access access;
  // Where to listen, if not on the task's own address in the cluster.
  std::string listen_address;
  // Where to serve Prometheus, if anywhere.
  std::string metrics_address;
  // Zero turns either off. What a vanished client left is freed after the first, and a session waits
  // for the second for a task that has not started.
  std::chrono::duration<double> idle_timeout = std::chrono::hours(24);
  std::chrono::duration<double> start_timeout = std::chrono::minutes(30);
  // A step that waits for this long is logged.
  std::chrono::duration<double> long_wait = std::chrono::seconds(30);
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

  status::TaskStatus Describe() const;

 private:
  std::string address_;
  std::unique_ptr<RpcServer> rpc_server_;
  std::shared_ptr<RpcClient> client_;
  std::shared_ptr<DataServiceClient> data_service_;
  std::shared_ptr<Coordination> coordination_;
  std::shared_ptr<WorkerService> worker_;
  std::shared_ptr<MasterService> master_;
  std::shared_ptr<EagerService> eager_;
  std::unique_ptr<HttpPage> metrics_;
  std::unique_ptr<Housekeeper> housekeeper_;
};

}  // namespace runnel
