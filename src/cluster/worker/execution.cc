#include "cluster/worker/execution.h"

#include "base/timer.h"
#include "cluster/worker/tied_step.h"

namespace runnel {

Execution::Execution(std::shared_ptr<const RegisteredGraph> graph, std::shared_ptr<Mailbox> mailbox,
                     const proto::ExecutorOpts& options, std::shared_ptr<TraceLog> log)
    : graph_(std::move(graph)),
      mailbox_(std::move(mailbox)),
      options_(options),
      log_(std::move(log)),
      tracing_(log_->tracing()),
      program_(graph_->program(options.record_timeline() || options.record_costs())) {
  const bool reports_memory = options.report_tensor_allocations_upon_oom();
  if (tracing_ || options.record_timeline() || options.record_costs() || reports_memory) {
    recorder_.emplace(reports_memory);
  }
}

void Execution::Start(int64_t step_id, std::shared_ptr<Rendezvous> rendezvous,
                      std::shared_ptr<Collectives> collectives) {
  const auto step = std::make_shared<Step>();
  step->id = step_id_ = step_id;
  step->rendezvous = std::move(rendezvous);
  step->collectives = std::move(collectives);
  step->numa_node = graph_->main_device().numa_node;
  if (recorder_) step->observer = &*recorder_;
  if (tracing_) start_micros_ = MicrosSince1970();
  StartTiedStep(program_, step, mailbox_, {},
                [self = shared_from_this()](const Status& status, const auto&) { self->Finish(status); });
}

void Execution::Finish(const Status& status) {
  if (tracing_) {
    const RecordedCall whole{"RunGraph", "", graph_->main_device().name, start_micros_ * 1000,
                             MicrosSince1970() * 1000};
    log_->AddStep(step_id_, *tracing_, whole, recorder_->calls(), graph_->spec());
  }
  std::unique_lock lock(mutex_);
  outcome_ = status;
  const std::vector<Done> waiting = std::exchange(waiting_, {});
  lock.unlock();
  for (const Done& done : waiting) done(status);
}

void Execution::WhenDone(Done done) {
  std::unique_lock lock(mutex_);
  if (!outcome_) return waiting_.push_back(std::move(done));
  lock.unlock();
  done(*outcome_);
}

void Execution::Describe(proto::RunGraphResponse& response) const {
  if (options_.record_timeline())
    AddTimeline(recorder_->calls(), graph_->spec(), true, *response.mutable_step_stats());
  if (options_.record_costs())
    FillCostGraph(recorder_->calls(), graph_->spec(), *response.mutable_cost_graph());
}

}  // namespace runnel
