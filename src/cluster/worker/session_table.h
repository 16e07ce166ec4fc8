#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cluster/rpc/idleness.h"
#include "cluster/worker/worker_session.h"

namespace runnel {

struct SessionRequest {
  std::string handle;
  // The master's own view of the cluster, if it sends one. It may rename this task.
  std::optional<Cluster> cluster;
  // Whether variables and queues belong to the session, not the server.
  bool isolated = false;
  std::string master_task;
  int64_t master_incarnation = 0;
  // All the cluster's devices, if the master shares them.
  std::set<std::string> devices;
  // Null for this task's own master.
  std::shared_ptr<const Caller> caller;
};

// A worker's sessions by handle. Thread-safe.
class SessionTable {
 public:
  using Sessions = std::vector<std::shared_ptr<WorkerSession>>;

  struct Entry {
    std::shared_ptr<WorkerSession> session;
    std::string master_task;
    int64_t master_incarnation = 0;
    // This task's own master ends its sessions itself, so they never expire here.
    bool is_own = false;
    mutable Idleness idleness;
  };

  // The task has one CPU device for each of `numa_nodes`, in which -1 leaves a device unbound.
  SessionTable(Cluster cluster, FileAccess files, std::vector<int> numa_nodes,
               std::shared_ptr<const Destination> destination);

  // The session that needs no creating. Its device holds the state that sessions share.
  const std::shared_ptr<WorkerSession>& standing() const { return standing_; }
  // Null for an unknown handle.
  std::shared_ptr<WorkerSession> Find(const std::string& handle,
                                      const std::shared_ptr<const Caller>& caller) const;

  // These return the sessions that they end. For Create, those are of an earlier run of the same master.
  Sessions Create(SessionRequest request);
  Sessions Delete(const std::string& handle);
  Sessions ExpireIdle(std::chrono::duration<double> limit, const std::set<const void*>& busy);

  std::map<std::string, Entry> List() const;

  // Unless `shared` is null, each device shares its state with its like there.
  std::shared_ptr<const Device> NewDevices(const Cluster& cluster, const Device* shared) const;

 private:
  const FileAccess files_;
  const std::vector<int> numa_nodes_;
  const std::shared_ptr<const Destination> destination_;
  std::shared_ptr<WorkerSession> standing_;
  mutable std::mutex mutex_;
  std::map<std::string, Entry> sessions_;
};

}  // namespace runnel
