#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "cluster/collectives/group.h"
#include "cluster/rpc/idleness.h"
#include "cluster/transport/cluster.h"
#include "cluster/worker/registered_graph.h"

namespace runnel {

// What one master's session has on this worker: its view of the cluster, its state and its graphs.
// Thread-safe.
class WorkerSession {
 public:
  WorkerSession(std::shared_ptr<const Cluster> cluster, std::shared_ptr<const Device> device,
                std::set<std::string> cluster_devices = {})
      : cluster_(std::move(cluster)),
        device_(std::move(device)),
        cluster_devices_(std::move(cluster_devices)) {}

  const std::shared_ptr<const Cluster>& cluster() const { return cluster_; }
  const Device& device() const { return *device_; }
  const std::shared_ptr<GroupCache>& groups() const { return groups_; }

  // Returns the graph's handle.
  std::string Register(GraphSpec partition, GraphSettings settings,
                       const std::shared_ptr<const Caller>& caller);
  // An unknown handle is ABORTED.
  std::shared_ptr<const RegisteredGraph> Find(const std::string& handle,
                                              const std::shared_ptr<const Caller>& caller) const;
  void Deregister(const std::string& handle);
  // Deregisters the graphs that have had no run and no connected user for `limit`, and returns how many.
  size_t ExpireIdleGraphs(std::chrono::duration<double> limit);
  bool HasConnectedUser() const;
  size_t CountGraphs() const;

 private:
  struct Entry {
    std::shared_ptr<const RegisteredGraph> graph;
    mutable Idleness idleness;
  };

  const std::shared_ptr<const Cluster> cluster_;
  const std::shared_ptr<const Device> device_;
  const std::set<std::string> cluster_devices_;
  const std::shared_ptr<GroupCache> groups_ = std::make_shared<GroupCache>();
  mutable std::mutex mutex_;
  std::map<std::string, Entry> graphs_;
  uint64_t graphs_registered_ = 0;
};

}  // namespace runnel
