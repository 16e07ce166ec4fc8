#pragma once

#include <map>
#include <memory>
#include <vector>

#include "cluster/eager/remote_component.h"
#include "compiler/program.h"

namespace runnel {

// A function that is ready to run for arguments in certain places. Thread-safe, and it must be owned by a
// shared_ptr.
class PlannedFunction : public std::enable_shared_from_this<PlannedFunction> {
 public:
  PlannedFunction(std::shared_ptr<const EagerHost> host, std::shared_ptr<const ClusterView> view,
                  std::string_view name, std::map<std::string, Subgraph> components, CompileOptions options);

  // A function that stays on one device of this task runs as part of `step`. Any other has a step of its own,
  // which `step`'s cancellation stops. Results that another task makes stay there, under `operation`.
  void Start(std::shared_ptr<Step> step, int64_t operation, std::vector<Argument> arguments, int depth,
             CallDone done) const;

 private:
  class Run;

  struct Part {
    // The index of each in the whole function, and which member of it.
    std::vector<std::pair<int64_t, int64_t>> arguments;
    std::vector<int> results;
    // One of these is set.
    std::unique_ptr<Program> local;
    std::shared_ptr<RemoteComponent> remote;
  };

  static std::vector<Tensor> LocalArguments(const Part& part, const std::vector<Argument>& arguments);

  const std::shared_ptr<const EagerHost> host_;
  const std::shared_ptr<const ClusterView> view_;
  // The remote ones come first.
  std::vector<Part> parts_;
  size_t result_count_ = 0;
};

// Runs one component of a step on this task, tied to the step's mailbox.
void StartComponent(const EagerHost& host, const Program& program, int64_t step_id, const StepPorts& ports,
                    std::vector<Tensor> arguments, int depth, std::shared_ptr<Resources> node_states,
                    ResultsCallback done);

}  // namespace runnel
