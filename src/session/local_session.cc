#include "session/local_session.h"

#include <absl/cleanup/cleanup.h>

#include "backends/hexagon/destinations/table_destination.h"
#include "base/allocator.h"
#include "base/caller_cancellation.h"
#include "base/deadline.h"
#include "compiler/freeze.h"
#include "compiler/place/placement_log.h"
#include "formats/trace/step_stats.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

std::string KeyOf(const StepRequest& request) {
  std::string key;
  for (const auto* names : {&request.feeds, &request.fetches, &request.targets}) {
    for (const std::string& name : *names) key.append(name).push_back('\0');
    key.push_back('\0');
  }
  return key;
}

}  // namespace

LocalSession::LocalSession(GraphSpec graph, SessionConfig config)
    : config_(std::move(config)),
      graph_(std::make_unique<SessionGraph>(AllOps(), SessionGraphOptions())),
      freezes_variables_(config_.rewrites.Has(Pass::kConstantFolding)) {
  local_->device->destination = OpenDestination(config_);
  graph_->Extend(std::move(graph));
}

LocalSession::~LocalSession() { Close(); }

void LocalSession::Close() {
  closing_.Cancel(SessionClosed().status());
  std::unique_lock lock(mutex_);
  if (graph_ == nullptr) return;
  {
    const auto state = std::make_tuple(std::move(local_), std::move(graph_), std::exchange(steps_, {}));
    const auto runs = std::exchange(partial_runs_, {});
    lock.unlock();
    for (const auto& run : runs) run.second->cancellation()->Cancel(closing_.reason());
  }
  ReleaseCachedBlocks();
}

SessionGraph& LocalSession::OpenGraph() {
  if (graph_ == nullptr) throw SessionClosed();
  return *graph_;
}

void LocalSession::Extend(GraphSpec more) {
  const std::lock_guard lock(mutex_);
  OpenGraph().Extend(std::move(more));
}

std::vector<proto::DeviceAttributes> LocalSession::ListDevices() {
  if (closing_.cancelled()) throw SessionClosed();
  return {DescribeLocalDevice()};
}

LocalPlan LocalSession::Plan(const StepRequest& request) {
  LocalPlan plan = OpenGraph().PlanHere(request);
  RefuseUnfedInputs(plan.graph, {});
  if (config_.log_device_placement && !config_.uses_hexagon) {
    for (const Node* node : plan.graph.nodes()) LogPlacement(node->name, node->op, local_->device->name);
  }
  return plan;
}

std::shared_ptr<void> LocalSession::BeginWriting() {
  if (freezes_variables_ &&
      std::erase_if(steps_, [](const auto& entry) { return entry.second.has_frozen_variables; }) > 0)
    freezes_variables_ = false;
  ++*writers_;
  return {writers_.get(), [writers = writers_](void* /*same*/) { --*writers; }};
}

LocalSession::Ticket LocalSession::Prepare(const StepRequest& request, const std::vector<Tensor>& feeds) {
  const std::string key = KeyOf(request);
  const std::lock_guard lock(mutex_);
  std::optional<LocalPlan> plan;
  auto found = steps_.find(key);
  if (found == steps_.end()) {
    plan = Plan(request);
    found = steps_
                .emplace(key, PlannedStep{plan->feed_types, plan->feed_shapes,
                                          MayChangeState(plan->graph, AllOps())})
                .first;
  }
  PlannedStep& step = found->second;
  bool fits = true;
  for (size_t index = 0; index < feeds.size(); ++index) {
    CheckFedType(request.feeds[index], step.feed_types[index], feeds[index]);
    fits &= step.feed_shapes[index].Admits(feeds[index].shape());
  }
  std::shared_ptr<const Program>& program = step.programs[fits ? 0 : 1];
  if (program == nullptr) {
    Graph graph = plan ? std::move(plan->graph) : Plan(request).graph;
    const bool freezes = freezes_variables_ && !step.may_change_state && *writers_ == 0;
    program = std::make_shared<Program>(
        std::move(graph), local_->device,
        CompileOptions{.first = Stage::kFreeze,
                       .rewrites = config_.rewrites,
                       .fuse = config_.rewrites.Has(Pass::kRemap),
                       .argument_shapes = fits ? step.feed_shapes : std::vector<PartialShape>(),
                       .freezing = freezes ? Freezing::kShare : Freezing::kNothing});
    step.has_frozen_variables |= program->has_frozen_variables();
  }
  return {local_, program, step.may_change_state ? BeginWriting() : nullptr};
}

std::vector<Tensor> LocalSession::Run(const StepRequest& request, std::vector<Tensor> feeds,
                                      const proto::RunOptions& options, proto::RunMetadata* metadata) {
  if (options.output_partition_graphs() || options.debug_options().debug_tensor_watch_opts_size() > 0)
    throw Unimplemented(
        "a session in this process has no partition graphs or debug watches; give it a target");
  const Ticket ticket = Prepare(request, feeds);
  for (Tensor& feed : feeds) {
    if (ticket.writing != nullptr && !feed.IsExclusive()) feed = feed.Clone();
  }
  const auto step = std::make_shared<Step>();
  const std::shared_ptr<Cancellation> cancellation(step, &step->cancellation);
  const FollowCancellation follow_close(cancellation, &closing_);
  const FollowCancellation follow_caller(cancellation);
  const OperationDeadline deadline(
      std::chrono::milliseconds(options.timeout_in_ms() > 0 ? options.timeout_in_ms()
                                                            : config_.operation_timeout_ms),
      cancellation);
  if (metadata == nullptr || options.trace_level() == proto::RunOptions::NO_TRACE)
    return ticket.program->Run(step, std::move(feeds));
  StepRecorder recorder;
  step->observer = &recorder;
  std::vector<Tensor> results = ticket.program->Run(step, std::move(feeds));
  AddTimeline(recorder.calls(), {}, false, *metadata->mutable_step_stats());
  return results;
}

std::string LocalSession::BeginPartialRun(const StepRequest& whole) {
  StepRequest request = whole;
  request.is_partial = true;
  std::unique_lock lock(mutex_);
  LocalPlan plan = Plan(request);
  const std::shared_ptr<void> writing = MayChangeState(plan.graph, AllOps()) ? BeginWriting() : nullptr;
  const std::shared_ptr<const Device> device = local_->device;
  // What needs no feed runs now, and may take long.
  lock.unlock();
  const auto run = std::make_shared<LocalPartialRun>(request, std::move(plan), device, writing);
  lock.lock();
  OpenGraph();
  return partial_runs_.emplace(Cat(partial_runs_made_++), run).first->first;
}

std::vector<Tensor> LocalSession::RunPart(const std::string& handle, const StepRequest& part,
                                          std::vector<Tensor> feeds) {
  std::unique_lock lock(mutex_);
  OpenGraph();
  const auto found = partial_runs_.find(handle);
  Require(found != partial_runs_.end(), "the session has no partial run '", handle,
          "', or it has ended; set one up first");
  const std::shared_ptr<LocalPartialRun> run = found->second;
  lock.unlock();
  const OperationDeadline deadline(std::chrono::milliseconds(config_.operation_timeout_ms),
                                   run->cancellation());
  const FollowCancellation follow_caller(run->cancellation());
  bool has_ended = false;
  const absl::Cleanup forget = [&] {
    const std::lock_guard again(mutex_);
    if (has_ended) partial_runs_.erase(handle);
  };
  return run->Next(part, std::move(feeds), has_ended);
}

}  // namespace runnel
