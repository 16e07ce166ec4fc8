#include "runtime/executable.h"

#include <absl/synchronization/notification.h>

#include "base/scheduler.h"
#include "runtime/machine.h"
#include "runtime/planner.h"

namespace runnel {

Executable::Executable(Graph graph, const OpRegistry& ops, std::shared_ptr<const Device> device,
                       FunctionRuntime* functions, const PlanOptions& options)
    : plan_(LayOut(DraftPlan(std::move(graph), ops, std::move(device), functions, options.shows_free_nodes),
                   options.always_count_inputs, options.always_share_regions)),
      machines_(std::make_unique<MachinePool>(*plan_)) {}

Executable::~Executable() = default;

void Executable::Start(std::shared_ptr<Step> step, std::vector<Tensor> arguments, int depth,
                       ResultsCallback done) const {
  const StepScope scope(&step->cancellation, step->numa_node);
  machines_->Take()->Start(std::move(step), std::move(arguments), depth, std::move(done));
}

std::vector<Tensor> Executable::Run(std::shared_ptr<Step> step, std::vector<Tensor> arguments) const {
  struct {
    Status status;
    std::vector<Tensor> results;
    absl::Notification ready;
  } outcome;
  Start(std::move(step), std::move(arguments), 0, [&outcome](Status status, std::vector<Tensor> results) {
    outcome.status = std::move(status);
    outcome.results = std::move(results);
    outcome.ready.Notify();
  });
  outcome.ready.WaitForNotification();
  ThrowIfError(outcome.status);
  return std::move(outcome.results);
}

}  // namespace runnel
