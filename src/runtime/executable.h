#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "runtime/device.h"
#include "runtime/registry.h"
#include "runtime/step.h"

namespace runnel {

struct Plan;
class MachinePool;

struct PlanOptions {
  // Schedules by counting inputs even where nothing can wait. Tests compare the two ways.
  bool always_count_inputs = false;
  // Shares every region among threads, however cheap its instructions. Tests compare that too.
  bool always_share_regions = false;
  // Gives constants, Identity and its kin an instruction that does nothing, so that an observer sees them.
  bool shows_free_nodes = false;
};

// A graph planned ahead. It is immutable, and any number of steps may run it at once.
class Executable : public Callable {
 public:
  // Plans every node of `graph`, in which calls and functional control flow are already lowered. Throws
  // an Error that names the bad node; UNIMPLEMENTED lists every op that is missing.
  Executable(Graph graph, const OpRegistry& ops, std::shared_ptr<const Device> device,
             FunctionRuntime* functions, const PlanOptions& options = {});
  ~Executable() override;

  // Arguments and results are those of the _Arg and _Retval nodes, by index. After a wait, the step
  // goes on as a request of the scheduler. The Executable must live until `done` is called, and no longer.
  void Start(std::shared_ptr<Step> step, std::vector<Tensor> arguments, int depth,
             ResultsCallback done) const override;

  // Start, then wait. Throws if the step fails.
  std::vector<Tensor> Run(std::shared_ptr<Step> step, std::vector<Tensor> arguments) const;

 private:
  std::unique_ptr<const Plan> plan_;
  std::unique_ptr<MachinePool> machines_;
};

}  // namespace runnel
