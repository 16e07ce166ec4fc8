#pragma once

#include <memory>
#include <mutex>

#include "cluster/collectives/step_collectives.h"
#include "cluster/eager/host.h"

namespace runnel {

// The members of a collective may be in calls that know nothing of each other. So, as in TensorFlow, all the
// collectives of a task's eager calls are in one step, whose id is 0. After a failure it begins anew.
// Thread-safe, and it must be owned by a shared_ptr.
class StandingCollectives : public std::enable_shared_from_this<StandingCollectives> {
 public:
  StandingCollectives(uint64_t incarnation, std::shared_ptr<StepTable> steps,
                      std::shared_ptr<CollectiveService> service)
      : incarnation_(incarnation), steps_(std::move(steps)), service_(std::move(service)) {}

  // For the steps of one context. `leader` is that of its configuration.
  std::shared_ptr<Collectives> For(std::weak_ptr<const EagerHost> host, std::string leader);
  void Stop();

 private:
  class OfContext;

  // With no leader, cluster or groups.
  CollectiveSetting Current();
  void BeginAnew(const Mailbox* closed);

  const uint64_t incarnation_;
  const std::shared_ptr<StepTable> steps_;
  const std::shared_ptr<CollectiveService> service_;
  std::mutex mutex_;
  StepPorts ports_;
  std::shared_ptr<CollectiveLedger> ledger_;
  bool has_stopped_ = false;
};

}  // namespace runnel
