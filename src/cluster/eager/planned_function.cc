#include "cluster/eager/planned_function.h"

#include <algorithm>
#include <atomic>

#include "base/hash.h"
#include "cluster/eager/foreign_ops.h"
#include "cluster/profiler/profile.h"
#include "cluster/worker/tied_step.h"

namespace runnel {

// One step of a function with several components.
class PlannedFunction::Run : public std::enable_shared_from_this<Run> {
 public:
  Run(std::shared_ptr<const PlannedFunction> function, std::shared_ptr<Step> caller, CallDone done)
      : function_(std::move(function)),
        caller_(std::move(caller)),
        done_(std::move(done)),
        results_(function_->result_count_),
        parts_left_(function_->parts_.size()) {}

  void Start(int64_t operation, std::vector<Argument> arguments, int depth) {
    const EagerHost& host = *function_->host_;
    const StepPorts ports = host.steps->Begin(step_id_, 0, &host);
    mailbox_ = ports.mailbox;
    token_ = caller_->cancellation.Subscribe(
        [mailbox = mailbox_](const Status& reason) { mailbox->Close(reason); });
    if (token_ == Cancellation::kAlreadyCancelled) mailbox_->Close(caller_->cancellation.reason());

    std::vector<std::pair<const Part*, std::vector<Tensor>>> local_calls;
    for (const Part& part : function_->parts_) {
      if (part.local != nullptr) {
        local_calls.emplace_back(&part, LocalArguments(part, arguments));
        continue;
      }
      std::vector<const Held*> values;
      values.reserve(part.arguments.size());
      for (const auto& [index, member] : part.arguments) values.push_back(&arguments[index][member]);
      part.remote->Run(step_id_, operation, values, {mailbox_, &mailbox_->closed()},
                       [self = shared_from_this(), &part](const Status& status, std::vector<Held> results) {
                         self->OnPartEnded(part, status, std::move(results));
                       });
    }
    arguments.clear();
    for (auto& [part, values] : local_calls) {
      StartComponent(
          host, *part->local, step_id_, ports, std::move(values), depth, caller_->node_states,
          [self = shared_from_this(), ended = part](const Status& status, std::vector<Tensor> results) {
            self->OnPartEnded(*ended, status, AsHeld(std::move(results)));
          });
    }
  }

 private:
  // The first failure closes the mailbox, which stops the other parts. So its reason is the root cause.
  void OnPartEnded(const Part& part, const Status& status, std::vector<Held> results) {
    if (!status.ok()) {
      has_failed_ = true;
      mailbox_->Close(status);
    }
    for (size_t index = 0; index < results.size(); ++index)
      results_[part.results[index]] = std::move(results[index]);
    if (--parts_left_ == 0) Finish(status);
  }

  void Finish(const Status& last) {
    caller_->cancellation.Unsubscribe(token_);
    Status status;
    if (has_failed_) status = mailbox_->closed().cancelled() ? mailbox_->closed().reason() : last;
    if (has_failed_ && status.ok()) status = Cancelled("the step was stopped").status();
    for (const Part& part : function_->parts_) {
      if (part.remote != nullptr) part.remote->CleanUp(step_id_, has_failed_);
    }
    function_->host_->steps->Clean(step_id_);
    std::exchange(done_, nullptr)(status, status.ok() ? std::move(results_) : std::vector<Held>());
  }

  const std::shared_ptr<const PlannedFunction> function_;
  const std::shared_ptr<Step> caller_;
  const int64_t step_id_ = static_cast<int64_t>(RandomId());
  CallDone done_;
  std::shared_ptr<Mailbox> mailbox_;
  Cancellation::Token token_ = Cancellation::kAlreadyCancelled;
  std::vector<Held> results_;
  std::atomic<bool> has_failed_{false};
  std::atomic<size_t> parts_left_;
};

PlannedFunction::PlannedFunction(std::shared_ptr<const EagerHost> host,
                                 std::shared_ptr<const ClusterView> view, std::string_view name,
                                 std::map<std::string, Subgraph> components, CompileOptions options)
    : host_(std::move(host)), view_(std::move(view)) {
  options.first = Stage::kFreeze;
  for (auto& entry : components) {
    const std::string& device = entry.first;
    Subgraph& component = entry.second;
    Part& part = parts_.emplace_back();
    for (const Endpoint input : component.inputs)
      part.arguments.push_back({input.node->attrs.Int("index"), input.node->attrs.Int(kMember)});
    for (const Endpoint output : component.outputs) part.results.push_back(output.node->attrs.Int("index"));
    result_count_ += part.results.size();
    component.graph.library = RevealForeignOps(component.graph.library);
    if (host_->IsLocal(device) || view_->runnel_tasks.contains(TaskOfDevice(device)))
      RefuseForeignOps(component.graph);
    if (host_->IsLocal(device)) {
      part.local = std::make_unique<Program>(std::move(component.graph), host_->device, options);
    } else {
      part.remote = std::make_shared<RemoteComponent>(host_, *view_, name, device, std::move(component.graph),
                                                      part.results);
    }
  }
  std::stable_partition(parts_.begin(), parts_.end(),
                        [](const Part& part) { return part.remote != nullptr; });
}

std::vector<Tensor> PlannedFunction::LocalArguments(const Part& part,
                                                    const std::vector<Argument>& arguments) {
  std::vector<Tensor> values;
  values.reserve(part.arguments.size());
  for (const auto& [index, member] : part.arguments) values.push_back(arguments[index][member].tensor);
  return values;
}

void PlannedFunction::Start(std::shared_ptr<Step> step, int64_t operation, std::vector<Argument> arguments,
                            int depth, CallDone done) const {
  if (parts_.size() > 1 || parts_[0].local == nullptr)
    return std::make_shared<Run>(shared_from_this(), std::move(step), std::move(done))
        ->Start(operation, std::move(arguments), depth);
  std::vector<Tensor> values = LocalArguments(parts_[0], arguments);
  arguments.clear();
  const auto watcher = depth == 0 ? Profile::Watch(*step, "FunctionRun") : nullptr;
  parts_[0].local->Start(
      std::move(step), std::move(values),
      [self = shared_from_this(), watcher, done = std::move(done)](const Status& status,
                                                                   std::vector<Tensor> results) {
        std::vector<Held> held(results.size());
        for (size_t index = 0; index < held.size(); ++index)
          held[self->parts_[0].results[index]].tensor = std::move(results[index]);
        done(status, std::move(held));
      },
      depth);
}

void StartComponent(const EagerHost& host, const Program& program, int64_t step_id, const StepPorts& ports,
                    std::vector<Tensor> arguments, int depth, std::shared_ptr<Resources> node_states,
                    ResultsCallback done) {
  const auto step = std::make_shared<Step>();
  step->id = step_id;
  step->node_states = std::move(node_states);
  step->rendezvous = host.MakeRendezvous(ports);
  step->collectives = host.collectives;
  step->numa_node = host.device->numa_node;
  StartTiedStep(program, step, ports.mailbox, std::move(arguments), std::move(done), depth);
}

}  // namespace runnel
