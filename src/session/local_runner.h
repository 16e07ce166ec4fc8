#pragma once

// Compiles and runs steps on one device of this process, which no other runner shares. Local sessions and
// models differ only in how they import a step, and both stand on this.
//
// Most users only read their variables once these are restored, so a step that changes no state is compiled
// with them as constants. No caller can tell: before a step that may change state, those plans are dropped,
// and no more are made. Thread-safe.

#include <absl/functional/function_ref.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "compiler/plan_cache.h"
#include "compiler/program.h"
#include "compiler/session_graph.h"
#include "formats/session_config.h"
#include "session/calibration.h"
#include "session/model_parts.h"
#include "session/restored_variables.h"

namespace runnel {

namespace proto {
class StepStats;
}

struct PlannedStep {
  std::vector<DType> feed_types;
  std::vector<PartialShape> feed_shapes;
  bool may_change_state = false;
  // It holds copies of variables, which a write would leave stale.
  bool is_frozen = false;
  std::unique_ptr<const Program> program;
  Narrowed narrowed;
  // It has no loop and calls no function, so its time follows from the sizes of its tensors.
  bool is_straight = false;
};

// One run of a planned step.
struct LocalCall {
  std::shared_ptr<const PlannedStep> plan;
  // They must have the plan's types and shapes. No resource is left holding their elements.
  std::vector<Tensor> feeds;
  // Zero stands for the configuration's operation_timeout_in_ms.
  std::chrono::milliseconds timeout{0};
  std::shared_ptr<Step> step = std::make_shared<Step>();

  std::shared_ptr<Cancellation> cancellation() const { return {step, &step->cancellation}; }
};

class LocalRunner {
 public:
  explicit LocalRunner(SessionConfig config);
  // Gives the memory back to the system.
  ~LocalRunner();

  const SessionConfig& config() const { return config_; }
  std::shared_ptr<const Device> device() const { return device_; }

  // Runs a model's restore and init steps, before any other. If `only_users` has any graphs, no other will be
  // planned, and variables that they do not name are not restored. A sole user takes what it only reads.
  void SetUp(std::vector<SetupStep> steps, std::vector<const Graph*> only_users = {},
             bool has_sole_user = false);

  // `import` gives the lowered graph, if no plan is cached under `key`.
  std::shared_ptr<const PlannedStep> Plan(const std::string& key, absl::FunctionRef<LocalPlan()> import,
                                          const Samples& samples = {});

  // The results may share their elements with anything. The thread's caller cancellation ends the step.
  std::vector<Tensor> Run(LocalCall call, proto::StepStats* trace = nullptr);
  // Throws, or works until the step ends or must wait. The runner must live until `done` is called.
  void Start(LocalCall call, ResultsCallback done);

  // Whatever may change state runs while it holds the result, which must not outlive the runner.
  std::shared_ptr<void> BeginWriting();

 private:
  class RunningCall;

  std::shared_ptr<const PlannedStep> CompileStep(LocalPlan plan, const Samples& samples);

  const SessionConfig config_;
  std::shared_ptr<Device> device_ = std::make_shared<Device>();
  PlanCache<PlannedStep> plans_;
  std::atomic<int> writers_ = 0;

  // Keeps a writer from starting while variables are frozen or packed. Steps that only read never take it.
  std::mutex variables_mutex_;
  Freezing freezing_;
  bool has_frozen_plans_ = false;
  RestoredVariables restored_;
};

}  // namespace runnel
