#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "cluster/rpc/service.h"
#include "cluster/transport/cluster.h"
#include "proto/config.pb.h"

namespace runnel {

class RpcClient;

namespace coordination {
class KeyStore;
class Leader;
class Member;
struct Settings;
}  // namespace coordination

// tensorflow.CoordinationService, and this task's part in it as leader and as member. Thread-safe. It must be
// owned by a shared_ptr.
class Coordination : public std::enable_shared_from_this<Coordination> {
 public:
  // `address` is the one on which this task listens.
  Coordination(std::string address, std::shared_ptr<RpcClient> client);
  ~Coordination();

  void AddMethods(RpcServer::Methods& methods);
  // Takes the part that the server's own `config` gives it, and registers in the background. `methods` must
  // have the worker's. Throws if the configuration is bad.
  void Start(const proto::ConfigProto& config, const Cluster& cluster, const RpcServer::Methods& methods);
  // Call it while the server and the client still work. It may wait at the shutdown barrier.
  void Stop();

  // For an eager context. Returns null at once if `config` asks for no coordination. Otherwise it starts the
  // service if this task leads, waits until the task has registered, and returns a membership, which sends
  // heartbeats until it is destroyed. Destroying it never blocks. Throws on failure, and when the server
  // stops.
  //
  // Stock's EagerService does this in CreateContext, and again in an UpdateContext that lists devices, which
  // is how tasks find a restarted leader. Both wait for the registration, and fail with it. Without
  // enable_health_check the leader serves but nobody registers, and the result here is null. Contexts share
  // one registration with a leader, so take the new membership before dropping the old.
  //
  // `on_error`, which may be empty, hears of other tasks' failures and of the loss of the leader, after they
  // are logged. It must be brief, must not throw, and may still be running when the membership is destroyed.
  // Stock's contexts only log these errors, and their steps go on: a parameter server must outlive a worker.
  std::shared_ptr<void> Join(const proto::ConfigProto& config, const Cluster& cluster,
                             std::function<void(const Status&)> on_error);

 private:
  // Starts the service if this task leads. Returns null if it is not among the coordinated tasks.
  std::shared_ptr<coordination::Member> TakePart(coordination::Settings& settings, bool is_own);
  std::vector<std::shared_ptr<coordination::Member>> Members();
  std::shared_ptr<coordination::Leader> RunningLeader();
  void ReportErrorToTask(const Call& call);

  const std::string address_;
  const std::shared_ptr<RpcClient> client_;
  const std::shared_ptr<coordination::KeyStore> keys_;

  std::mutex mutex_;
  std::shared_ptr<coordination::Leader> leader_;
  // A service that the server's own configuration started keeps that configuration.
  bool leads_by_own_config_ = false;
  // By the leader's address and this task's name.
  std::map<std::pair<std::string, std::string>, std::weak_ptr<coordination::Member>> members_;
  std::shared_ptr<void> own_membership_;
  bool stopped_ = false;
};

}  // namespace runnel
