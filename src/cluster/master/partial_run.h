#pragma once

#include "cluster/master/step_run.h"
#include "compiler/partition/partial_progress.h"

namespace runnel {

// One step that its client feeds and fetches over several calls. Thread-safe.
class PartialRun {
 public:
  explicit PartialRun(std::shared_ptr<const RegisteredStep> step);

  // The call for some of the feeds and fetches. It is the last once all have been named. Throws
  // INVALID_ARGUMENT, and changes nothing, for one that is unknown or used, or whose feeds are missing.
  StepCall Next(const StepRequest& request, std::vector<Tensor> feeds);

 private:
  const std::shared_ptr<const RegisteredStep> step_;
  const int64_t step_id_ = NewStepId();
  PartialProgress progress_;
};

}  // namespace runnel
