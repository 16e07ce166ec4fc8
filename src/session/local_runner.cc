#include "session/local_runner.h"

#include <algorithm>
#include <utility>

#include "backends/hexagon/destinations/table_destination.h"
#include "base/allocator.h"
#include "base/caller_cancellation.h"
#include "base/deadline.h"
#include "base/scheduler.h"
#include "compiler/freeze.h"
#include "compiler/place/placement_log.h"
#include "formats/trace/step_stats.h"
#include "graph/state_changes.h"
#include "graph/straight.h"
#include "ops/all_ops.h"
#include "runtime/shared_functions.h"
#include "session/needed_variables.h"

namespace runnel {

// What a call holds from its start to its end.
class LocalRunner::RunningCall {
 public:
  RunningCall(LocalRunner& runner, LocalCall& call)
      : plan_(call.plan),
        writing_(plan_->may_change_state ? runner.BeginWriting() : nullptr),
        deadline_(call.timeout.count() > 0 ? call.timeout
                                           : std::chrono::milliseconds(runner.config_.operation_timeout_ms),
                  call.cancellation()) {
    if (call.step->cancellation.cancelled()) throw Error(call.step->cancellation.reason());
    for (Tensor& feed : call.feeds) {
      if (writing_ != nullptr && !feed.IsExclusive()) feed = feed.Clone();
    }
  }

 private:
  const std::shared_ptr<const PlannedStep> plan_;
  const std::shared_ptr<void> writing_;
  const OperationDeadline deadline_;
};

LocalRunner::LocalRunner(SessionConfig config)
    : config_(std::move(config)),
      freezing_(config_.rewrites.Has(Pass::kConstantFolding) ? Freezing::kShare : Freezing::kNothing) {
  device_->files = config_.files;
  device_->destination = OpenDestination(config_);
}

LocalRunner::~LocalRunner() {
  plans_.Clear();
  restored_ = {};
  // The device's iterators keep functions that own the device.
  ReleaseKeptFunctions(*device_, true);
  device_.reset();
  ReleaseCachedBlocks();
}

void LocalRunner::SetUp(std::vector<SetupStep> steps, std::vector<const Graph*> only_users,
                        bool has_sole_user) {
  if (steps.empty()) return;
  if (freezing_ != Freezing::kNothing && !only_users.empty()) {
    for (size_t index = 1; index < steps.size(); ++index) only_users.push_back(&steps[index].graph);
    SkipUnusedVariables(steps[0].graph, only_users, *device_);
    if (has_sole_user) freezing_ = Freezing::kTake;
  }
  const RestoredVariables::Slots restored = RestoredVariables::NamedBy(steps[0].graph, *device_);
  // These steps run once, so offloading them would gain nothing.
  auto destination = std::exchange(device_->destination, nullptr);
  RunSetup(std::move(steps), device_);
  device_->destination = std::move(destination);
  if (freezing_ != Freezing::kShare) return;
  restored_.Add(restored);
  ReleaseCachedBlocks();
}

std::shared_ptr<const PlannedStep> LocalRunner::Plan(const std::string& key,
                                                     absl::FunctionRef<LocalPlan()> import,
                                                     const Samples& samples) {
  return plans_.Get(key, [&] {
    const BackgroundScope compiling;
    return CompileStep(import(), samples);
  });
}

std::shared_ptr<const PlannedStep> LocalRunner::CompileStep(LocalPlan plan, const Samples& samples) {
  if (config_.log_device_placement && device_->destination == nullptr) {
    for (const Node* node : plan.graph.nodes()) LogPlacement(node->name, node->op, device_->name);
  }
  // A fed handle may lead to any variable.
  const bool may_change_state =
      MayChangeState(plan.graph, AllOps()) || std::ranges::count(plan.feed_types, DType::kResource) > 0;
  const bool is_straight = IsStraight(plan.graph, AllOps());
  CompileOptions options{.rewrites = config_.rewrites,
                         .fuse = config_.rewrites.Has(Pass::kRemap),
                         .argument_shapes = plan.feed_shapes};
  Narrowed narrowed{config_.rewrites.precision};
  Samples in_float32;
  const auto run_samples = [&](const Program& program) {
    Samples results;
    for (const std::vector<Tensor>& feeds : samples)
      results.push_back(program.Run(std::make_shared<Step>(), feeds));
    return results;
  };
  if (!may_change_state && !samples.empty()) {
    options.calibrate = [&](Graph graph) {
      in_float32 =
          InContext([&] { return run_samples(Program(std::move(graph), device_, {.first = Stage::kPlan})); },
                    "on the calibration samples");
    };
  }
  const auto run_stages = [&](Stage last) {
    options.last = last;
    Compiled compiled = Compile(std::move(plan.graph), options, device_);
    plan.graph = std::move(compiled.graph);
    narrowed.products = std::move(compiled.precisions);
    return !compiled.frozen_variables.empty();
  };

  bool is_frozen = false;
  options.first = Stage::kFreeze;
  if (const std::lock_guard lock(variables_mutex_);
      freezing_ == Freezing::kTake || (freezing_ == Freezing::kShare && !may_change_state && writers_ == 0)) {
    restored_.Unpack(RestoredVariables::NamedBy(plan.graph, *device_));
    options.freezing = freezing_;
    is_frozen = run_stages(Stage::kFreeze) && freezing_ == Freezing::kShare;
    has_frozen_plans_ |= is_frozen;
    restored_.Pin(RestoredVariables::NamedBy(plan.graph, *device_));
    options.first = Stage::kOptimize;
  }
  run_stages(Stage::kFuse);
  if (is_frozen) {
    const std::lock_guard lock(variables_mutex_);
    if (restored_.PackFiltersOf(plan.graph)) ReleaseCachedBlocks();
  }
  options.first = options.last = Stage::kPlan;
  auto program = std::make_unique<Program>(std::move(plan.graph), device_, options);
  if (!in_float32.empty()) {
    narrowed.samples = samples.size();
    narrowed.errors = CompareOutputs(run_samples(*program), in_float32);
  }
  return std::make_shared<PlannedStep>(PlannedStep{std::move(plan.feed_types), std::move(plan.feed_shapes),
                                                   may_change_state, is_frozen, std::move(program),
                                                   std::move(narrowed), is_straight});
}

std::shared_ptr<void> LocalRunner::BeginWriting() {
  const std::lock_guard lock(variables_mutex_);
  restored_.PinAll();
  if (std::exchange(has_frozen_plans_, false)) {
    freezing_ = Freezing::kNothing;
    plans_.EraseIf([](const std::string& /*key*/, const PlannedStep* plan) {
      return plan == nullptr || plan->is_frozen;
    });
  }
  ++writers_;
  return {&writers_, [this](void* /*writers*/) { --writers_; }};
}

std::vector<Tensor> LocalRunner::Run(LocalCall call, proto::StepStats* trace) {
  const FollowCancellation follow_caller(call.cancellation());
  const RunningCall running(*this, call);
  if (trace == nullptr) return call.plan->program->Run(std::move(call.step), std::move(call.feeds));
  StepRecorder recorder;
  call.step->observer = &recorder;
  std::vector<Tensor> results = call.plan->program->Run(std::move(call.step), std::move(call.feeds));
  AddTimeline(recorder.calls(), {}, false, *trace);
  return results;
}

void LocalRunner::Start(LocalCall call, ResultsCallback done) {
  auto running = std::make_shared<RunningCall>(*this, call);
  call.plan->program->Start(std::move(call.step), std::move(call.feeds),
                            [running = std::move(running), done = std::move(done)](
                                Status status, std::vector<Tensor> results) mutable {
                              running.reset();
                              done(std::move(status), std::move(results));
                            });
}

}  // namespace runnel
