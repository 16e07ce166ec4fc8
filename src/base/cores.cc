#include "base/cores.h"

#include <numa.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/cgroup.h"
#include "base/per_process.h"

namespace runnel {
namespace {

// The node that this thread is kept on, if any.
thread_local int bound_node = -1;

// Empty if the machine has more cores than a cpu_set_t holds.
cpu_set_t ProcessMask() {
  cpu_set_t mask{};
  sched_getaffinity(getpid(), sizeof mask, &mask);
  return mask;
}

// Only the cores that the process was given, so that taskset and cpusets still hold.
struct Topology {
  Topology() {
    const cpu_set_t allowed = ProcessMask();
    const bool has_numa = numa_available() >= 0;
    for (int core = 0; core < CPU_SETSIZE; ++core) {
      if (CPU_ISSET(core, &allowed))
        CPU_SET(core, &masks[has_numa ? std::max(numa_node_of_cpu(core), 0) : 0]);
    }
    if (masks.empty()) masks[0] = allowed;
    for (const auto& entry : masks) nodes.push_back(entry.first);
  }

  std::map<int, cpu_set_t> masks;
  std::vector<int> nodes;
};

}  // namespace

int CoresInMask() {
  const cpu_set_t mask = ProcessMask();
  return CPU_COUNT(&mask) > 0 ? CPU_COUNT(&mask) : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
}

std::optional<int> CoresInQuota(const std::string& root) {
  std::optional<int> least;
  for (const std::string& folder : CgroupFolders("cpu", root)) {
    // A quota and its period, which version 1 keeps in two files.
    std::vector<uint64_t> times = ReadCgroupNumbers(folder + "/cpu.max");
    if (times.empty() && !(times = ReadCgroupNumbers(folder + "/cpu.cfs_quota_us")).empty()) {
      for (const uint64_t period : ReadCgroupNumbers(folder + "/cpu.cfs_period_us")) times.push_back(period);
    }
    if (times.size() != 2 || times[1] == 0) continue;
    const auto cores =
        static_cast<int>(std::clamp<uint64_t>((times[0] + times[1] - 1) / times[1], 1, 1 << 20));
    least = std::min(cores, least.value_or(cores));
  }
  return least;
}

void UseProcessAffinity() {
  const cpu_set_t mask = ProcessMask();
  sched_setaffinity(0, sizeof mask, &mask);
}

const std::vector<int>& NumaNodes() { return PerProcess<Topology>().nodes; }

void KeepThreadOnNumaNode(int node) {
  if (std::exchange(bound_node, node) == node) return;
  sched_setaffinity(0, sizeof(cpu_set_t), &PerProcess<Topology>().masks.at(node));
}

NumaScope::NumaScope(int node) : node_before_(bound_node), mask_before_() {
  if (node == node_before_) return;
  sched_getaffinity(0, sizeof mask_before_, &mask_before_);
  KeepThreadOnNumaNode(node);
}

NumaScope::~NumaScope() {
  if (std::exchange(bound_node, node_before_) != node_before_)
    sched_setaffinity(0, sizeof mask_before_, &mask_before_);
}

}  // namespace runnel
