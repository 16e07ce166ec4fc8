#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>

#include "base/timer.h"
#include "cluster/eager/standing_collectives.h"
#include "cluster/rpc/idleness.h"
#include "cluster/rpc/rpc_server.h"
#include "cluster/worker/worker_service.h"
#include "proto/status.pb.h"

namespace runnel {

class Coordination;
class EagerContext;
class Peers;

// tensorflow.eager.EagerService. It must be owned by a shared_ptr, which work in progress holds.
class EagerService : public std::enable_shared_from_this<EagerService> {
 public:
  EagerService(std::shared_ptr<WorkerService> worker, std::shared_ptr<Peers> peers,
               std::shared_ptr<Coordination> coordination)
      : worker_(std::move(worker)), peers_(std::move(peers)), coordination_(std::move(coordination)) {}

  void AddMethods(RpcServer::Methods& methods, RpcServer::Methods& sequences);
  // Closes every context.
  void Stop();
  // Adds to what the worker has said.
  void Describe(status::TaskStatus& response);

 private:
  using Call = std::shared_ptr<ServerCall>;

  struct Entry {
    std::shared_ptr<EagerContext> context;
    uint64_t view_id = 0;
    // Zero means for ever.
    std::chrono::seconds keep_alive{0};
    Timer::Clock::time_point last_used;
    std::unique_ptr<Timer> expiry;
    // In the coordination service, if the client asked for that.
    std::shared_ptr<void> membership;
    // Only the client's own calls add to it: other tasks stay connected after the client has gone.
    Users client;
  };

  // Each answers its call, now or later, or throws.
  void CreateContext(const Call& call);
  void UpdateContext(const Call& call);
  void KeepAlive(const Call& call);
  void CloseContext(const Call& call);
  void WaitQueueDone(const Call& call);
  void Enqueue(const Call& call);
  void RunComponentFunction(const Call& call);

  // These two need the lock. An unknown context is ABORTED.
  Entry& Touch(uint64_t id);
  void WatchForExpiry(uint64_t id, Entry& entry);
  std::shared_ptr<EagerContext> Find(uint64_t id);
  void ExpireIfIdle(uint64_t id);
  static void End(std::vector<Entry> entries, const Status& reason);

  const std::shared_ptr<WorkerService> worker_;
  const std::shared_ptr<Peers> peers_;
  const std::shared_ptr<StandingCollectives> collectives_ = std::make_shared<StandingCollectives>(
      worker_->incarnation(), worker_->shared_steps(), worker_->collectives());
  const std::shared_ptr<Coordination> coordination_;
  // Held while a context is made or closed, since a new one may take over the step id of an old one.
  std::mutex change_mutex_;
  std::mutex mutex_;
  std::map<uint64_t, Entry> entries_;
  std::atomic<int64_t> operations_{0};
};

}  // namespace runnel
