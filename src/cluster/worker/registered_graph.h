#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "compiler/program.h"

namespace runnel {

// How a master wants a partition run.
struct GraphSettings {
  // Only fusion and its precision count.
  RewriteConfig rewrites = RewriteConfig::Default();
  std::vector<TensorWatch> watches;
  int64_t collective_graph_key = 0;
  // The session's collective_group_leader.
  std::string group_leader;
};

// A partition that is ready to run. Thread-safe.
class RegisteredGraph {
 public:
  // Every node must be placed on `device` or a sibling. With watches, it dumps the graph for the debugger.
  RegisteredGraph(GraphSpec partition, std::shared_ptr<const Device> device, GraphSettings settings);

  // Its constants are shared with the programs.
  const GraphSpec& spec() const { return spec_; }
  const GraphSettings& settings() const { return settings_; }
  bool has_collectives() const { return has_collectives_; }
  std::map<std::string, GraphSpec> SplitByDevice() const;
  // The device that has the most nodes.
  const Device& main_device() const { return *main_device_; }

  // The program that shows free nodes is planned when it is first asked for.
  const Program& program(bool shows_free_nodes) const;

 private:
  GraphSpec spec_;
  const std::shared_ptr<const Device> device_;
  const Device* main_device_;
  const GraphSettings settings_;
  const bool has_collectives_;
  std::unique_ptr<Program> program_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Program> showing_program_;
};

}  // namespace runnel
