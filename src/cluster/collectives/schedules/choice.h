#pragma once

#include <span>

#include "cluster/collectives/schedules/schedule.h"
#include "runtime/collectives.h"

namespace runnel {

// What the members have agreed on, beyond their calls.
struct Agreement {
  // A broadcast's rank.
  int source = 0;
  // An all-to-all's place for each rank's slice.
  std::span<const int> places;
};

// Stock's own algorithm, for a group that has a stock member. Throws if stock has none on a CPU.
Schedule StockSchedule(const CollectiveCall& call, const Seating& seating, const Agreement& agreement);
// The best for the size of the tensor and of the group.
Schedule OwnSchedule(const CollectiveCall& call, const Seating& seating, const Agreement& agreement);

}  // namespace runnel
