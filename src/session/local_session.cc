#include "session/local_session.h"

#include <absl/cleanup/cleanup.h>

#include <map>
#include <memory>
#include <mutex>

#include "base/caller_cancellation.h"
#include "base/deadline.h"
#include "session/local_partial_run.h"
#include "session/local_runner.h"

namespace runnel {

struct LocalSession::State {
  explicit State(SessionConfig config) : runner(std::move(config)) {}

  LocalPlan Import(const StepRequest& request) {
    const std::lock_guard lock(graph_mutex);
    LocalPlan plan = graph.PlanHere(request);
    RefuseUnfedInputs(plan.graph, {});
    return plan;
  }

  LocalRunner runner;
  std::mutex graph_mutex;
  SessionGraph graph;
  std::mutex partial_runs_mutex;
  std::map<std::string, std::shared_ptr<LocalPartialRun>> partial_runs;
  int64_t partial_runs_made = 0;
};

LocalSession::LocalSession(GraphSpec graph, SessionConfig config)
    : state_(std::make_shared<State>(std::move(config)), SessionClosed) {
  state_.Borrow()->graph.Extend(std::move(graph));
}

LocalSession::~LocalSession() { Close(); }

void LocalSession::Close() {
  closing_.Cancel(SessionClosed().status());
  const std::shared_ptr<State> state = state_.Close();
  if (state == nullptr) return;
  std::unique_lock lock(state->partial_runs_mutex);
  const auto runs = std::exchange(state->partial_runs, {});
  lock.unlock();
  for (const auto& run : runs) run.second->cancellation()->Cancel(closing_.reason());
}

void LocalSession::Extend(GraphSpec more) {
  const std::shared_ptr<State> state = state_.Borrow();
  const std::lock_guard lock(state->graph_mutex);
  state->graph.Extend(std::move(more));
}

void LocalSession::SetUp(const ModelFile& model, const std::string& checkpoint) {
  MissingOps missing;
  std::vector<SetupStep> steps = ImportSetup(model, checkpoint, missing);
  RefuseMissingOps(missing);
  state_.Borrow()->runner.SetUp(std::move(steps));
}

std::vector<proto::DeviceAttributes> LocalSession::ListDevices() {
  if (closing_.cancelled()) throw SessionClosed();
  return {DescribeLocalDevice()};
}

std::vector<Tensor> LocalSession::Run(const StepRequest& request, std::vector<Tensor> feeds,
                                      const proto::RunOptions& options, proto::RunMetadata* metadata) {
  if (options.output_partition_graphs() || options.debug_options().debug_tensor_watch_opts_size() > 0)
    throw Unimplemented(
        "a session in this process has no partition graphs or debug watches; give it a target");
  const std::shared_ptr<State> state = state_.Borrow();
  const std::string key = PlanKey(request.feeds, request.fetches, request.targets);
  auto plan = state->runner.Plan(key, [&] { return state->Import(request); });
  bool fits = true;
  for (size_t index = 0; index < feeds.size(); ++index) {
    CheckFedType(request.feeds[index], plan->feed_types[index], feeds[index]);
    fits &= plan->feed_shapes[index].Admits(feeds[index].shape());
  }
  // TensorFlow lets a feed break its declared shape, which the first plan counts on.
  if (!fits) {
    plan = state->runner.Plan(key + "any shape", [&] {
      LocalPlan shapeless = state->Import(request);
      shapeless.feed_shapes.clear();
      return shapeless;
    });
  }
  LocalCall call{std::move(plan), std::move(feeds), std::chrono::milliseconds(options.timeout_in_ms())};
  const FollowCancellation follow_close(call.cancellation(), &closing_);
  const bool traces = metadata != nullptr && options.trace_level() != proto::RunOptions::NO_TRACE;
  return state->runner.Run(std::move(call), traces ? metadata->mutable_step_stats() : nullptr);
}

std::string LocalSession::BeginPartialRun(const StepRequest& whole) {
  const std::shared_ptr<State> state = state_.Borrow();
  StepRequest request = whole;
  request.is_partial = true;
  LocalPlan plan = state->Import(request);
  // It is never frozen, so it counts as a writer. What needs no feed runs now, and may take long.
  const auto run = std::make_shared<LocalPartialRun>(request, std::move(plan), state->runner.device(),
                                                     state->runner.BeginWriting());
  const std::lock_guard lock(state->partial_runs_mutex);
  if (closing_.cancelled()) throw SessionClosed();
  return state->partial_runs.emplace(Cat(state->partial_runs_made++), run).first->first;
}

std::vector<Tensor> LocalSession::RunPart(const std::string& handle, const StepRequest& part,
                                          std::vector<Tensor> feeds) {
  const std::shared_ptr<State> state = state_.Borrow();
  std::unique_lock lock(state->partial_runs_mutex);
  const auto found = state->partial_runs.find(handle);
  Require(found != state->partial_runs.end(), "the session has no partial run '", handle,
          "', or it has ended; set one up first");
  const std::shared_ptr<LocalPartialRun> run = found->second;
  lock.unlock();
  const OperationDeadline deadline(std::chrono::milliseconds(state->runner.config().operation_timeout_ms),
                                   run->cancellation());
  const FollowCancellation follow_caller(run->cancellation());
  bool has_ended = false;
  const absl::Cleanup forget = [&] {
    const std::lock_guard again(state->partial_runs_mutex);
    if (has_ended) state->partial_runs.erase(handle);
  };
  return run->Next(part, std::move(feeds), has_ended);
}

}  // namespace runnel
