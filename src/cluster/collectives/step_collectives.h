#pragma once

#include <memory>

#include "cluster/collectives/collective_service.h"
#include "cluster/collectives/group.h"

namespace runnel {

// What the collectives of one step on this task need.
struct CollectiveSetting {
  int64_t step_id;
  uint64_t incarnation;
  std::string leader;
  StepPorts ports;
  std::shared_ptr<const Cluster> cluster;
  std::shared_ptr<GroupCache> groups;
  std::shared_ptr<CollectiveLedger> ledger;
  std::shared_ptr<CollectiveService> service;
};

std::shared_ptr<Collectives> MakeCollectives(CollectiveSetting setting);

}  // namespace runnel
