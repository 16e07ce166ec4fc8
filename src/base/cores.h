#pragma once

// Which cores this process may use. The main thread's affinity mask stands for the process's, as it does for
// taskset, so that a host's pinned thread does not confine everything else.

#include <sched.h>

#include <optional>
#include <string>
#include <vector>

namespace runnel {

// The cores of the affinity mask, whatever the quota.
int CoresInMask();
// The least CPU quota of this process's control groups, in cores and rounded up. `root` is for tests.
std::optional<int> CoresInQuota(const std::string& root = "");

// For a thread of Runnel's own, which would otherwise keep the mask of whichever thread started it.
void UseProcessAffinity();

// The nodes on whose cores this process may run. Without NUMA that is node 0 alone.
const std::vector<int>& NumaNodes();

// Moves the calling thread, and the threads that it starts later, onto that node's cores.
void KeepThreadOnNumaNode(int node);

// The same while this lives. Afterwards the thread has the mask that it had before.
class NumaScope {
 public:
  explicit NumaScope(int node);
  NumaScope(const NumaScope&) = delete;
  NumaScope& operator=(const NumaScope&) = delete;
  ~NumaScope();

 private:
  int node_before_;
  cpu_set_t mask_before_;
};

}  // namespace runnel
