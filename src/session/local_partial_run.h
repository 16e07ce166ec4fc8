#pragma once

#include <future>

#include "compiler/partition/partial_progress.h"
#include "compiler/program.h"
#include "runtime/mailbox.h"

namespace runnel {

// One step in this process, which waits for each feed and hands over each fetch. Thread-safe.
class LocalPartialRun {
 public:
  // Starts the step, which holds `lease` until it ends.
  LocalPartialRun(const StepRequest& whole, LocalPlan plan, std::shared_ptr<const Device> device,
                  std::shared_ptr<void> lease);
  ~LocalPartialRun();

  // `has_ended` is set, even if this throws, when no other call may follow.
  std::vector<Tensor> Next(const StepRequest& part, std::vector<Tensor> feeds, bool& has_ended);
  std::shared_ptr<Cancellation> cancellation() const { return {step_, &step_->cancellation}; }

 private:
  PartialProgress progress_;
  const std::vector<DType> feed_types_;
  const std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  const std::shared_ptr<Step> step_ = std::make_shared<Step>();
  std::unique_ptr<Program> program_;
  std::shared_future<Status> ended_;
};

// Throws INVALID_ARGUMENT.
void CheckFedType(const std::string& name, DType wanted, const Tensor& value);

}  // namespace runnel
