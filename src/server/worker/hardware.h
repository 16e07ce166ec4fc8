#pragma once

#include <memory>
#include <vector>

namespace runnel {

class GpuDestination;

// What stands behind a task's devices.
struct Hardware {
  // For each CPU device: its NUMA node, or -1 if it is bound to none.
  std::vector<int> numa_nodes;
  std::vector<std::shared_ptr<const GpuDestination>> gpus;
};

}  // namespace runnel
