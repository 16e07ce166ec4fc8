#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "cluster/worker/step_table.h"
#include "formats/rewrite_config.h"
#include "runtime/collectives.h"
#include "runtime/device.h"

namespace runnel {

inline constexpr std::string_view kEagerService = "/tensorflow.eager.EagerService/";

// The cluster as a client last described it.
struct ClusterView {
  std::shared_ptr<const Cluster> cluster;
  // The incarnation of each device that this task may use.
  std::map<std::string, uint64_t> devices;
  std::set<std::string, std::less<>> runnel_tasks;
};

// What the functions of one client's context need of this task. Datasets keep it, and so may outlive the
// context. Thread-safe.
class EagerHost {
 public:
  std::shared_ptr<const ClusterView> view() const;
  void SetView(std::shared_ptr<const ClusterView> view);

  bool IsLocal(std::string_view device_name) const { return TaskOfDevice(device_name) == task; }

  // Its failed receives name their sender in the words that ClusterCoordinator looks for.
  std::shared_ptr<Rendezvous> MakeRendezvous(StepPorts ports) const;

  uint64_t context_id = 0;
  std::string task;
  std::shared_ptr<const Device> device;
  // Else its named resources are the server's.
  bool is_isolated = false;
  std::shared_ptr<StepTable> steps;
  std::shared_ptr<Peers> peers;
  std::shared_ptr<Collectives> collectives;
  // For a call that brings no configuration of its own.
  RewriteConfig rewrites;
  bool is_soft = false;

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const ClusterView> view_;
};

// A failed call to another task. ClusterCoordinator tells a lost parameter server from a lost worker by these
// words.
Status FromRemoteTarget(const Status& status, std::string_view task, std::string_view method);

}  // namespace runnel
