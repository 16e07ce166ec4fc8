#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/arena.h"
#include "runtime/branches.h"
#include "runtime/waits.h"

namespace runnel {

inline constexpr int kMaxCallDepth = 1000;

class MachinePool;

// The state of one step of one plan. One thread at a time drives it; only Post comes from others.
class Machine {
 public:
  Machine(const Plan& plan, MachinePool& pool);
  ~Machine();

  // Call it within a StepScope. It goes back to its pool just before it calls `done`.
  void Start(std::shared_ptr<Step> step, std::vector<Tensor> arguments, int depth, ResultsCallback done);

  // From any thread.
  std::optional<WaitingStep> DescribeWait(std::chrono::duration<double> least);

 private:
  struct FrameState {
    FramePosition position;
    uint32_t instructions_left = 0;
  };
  struct Completion {
    uint32_t instruction;
    Status status;
  };

  void TakeArguments(std::vector<Tensor>& arguments);
  std::vector<Tensor> TakeResults();
  void Fail(Status status);
  void Finish();
  void SetListed(bool is_listed);
  std::string DescribeLargestTensors() const;

  // Blocks that count inputs.
  void BeginIteration(uint32_t block);
  void Advance();
  void Dispatch(uint32_t index);
  void DispatchRegion(uint32_t index);
  void DispatchWithHeldWrites(uint32_t index);
  void StartAsync(uint32_t index, const Operand* operands);
  void Post(uint32_t index, Status status);
  void Collect(const Completion& completion);
  void Complete(uint32_t index);
  void CountFinished(uint32_t index, uint32_t instructions);

  const Plan& plan_;
  MachinePool& pool_;
  std::vector<Tensor> slots_;
  Arena arena_;
  std::shared_ptr<Step> step_;
  ResultsCallback done_;
  Status status_;
  Counts counts_{plan_};
  Branches branches_{plan_, counts_};
  Interpreter interpreter_{plan_, slots_.data(), step_, arena_, branches_};

  ReadyQueue ready_{plan_};
  std::vector<FrameState> frames_;
  std::vector<KernelContext> async_contexts_;
  std::vector<StepObserver::Clock::time_point> async_starts_;
  // Null for each kernel that is not under way.
  std::vector<const InstructionInfo*> awaited_;
  int waits_ = 0;
  // By instruction: whether it was too brief, when last timed, to flush held writes for.
  std::vector<bool> is_brief_;
  std::chrono::nanoseconds held_for_{0};

  std::mutex mutex_;
  std::vector<Completion> completions_;
  std::atomic<bool> has_completions_{false};
  bool is_parked_ = false;
  std::chrono::steady_clock::time_point parked_at_;
};

// Idle machines, so that a warm step allocates nothing. Thread-safe.
class MachinePool {
 public:
  explicit MachinePool(const Plan& plan) : plan_(plan) {}

  // The machine owns itself until it comes back.
  Machine* Take();
  void GiveBack(Machine* machine);

 private:
  const Plan& plan_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Machine>> idle_;
};

}  // namespace runnel
