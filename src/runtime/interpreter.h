#pragma once

#include <memory>

#include "runtime/plan.h"

namespace runnel {

class Branches;

// Runs instructions over the slots of one step, on one thread. Each thread that helps with the step has a
// copy.
class Interpreter {
 public:
  Interpreter(const Plan& plan, Tensor* slots, const std::shared_ptr<Step>& step, Arena& arena,
              Branches& branches);

  void BeginStep(int call_depth) {
    current_ = nullptr;
    context_.call_depth_ = call_depth;
    context_.position_ = {};
  }
  int call_depth() const { return context_.call_depth_; }
  void set_position(FramePosition position) { context_.position_ = position; }
  FramePosition position() const { return context_.position_; }
  Tensor* slots() const { return context_.slots_; }

  // The instruction to blame for an exception, or null.
  const Instruction* current() const { return current_; }
  void set_current(const Instruction* instruction) { current_ = instruction; }

  // A copy for work beside other threads. It leaves the arena alone, whose plan counts on one order.
  Interpreter Beside() const {
    Interpreter copy = *this;
    copy.context_.arena_ = nullptr;
    return copy;
  }

  // A block in which nothing waits, once.
  void RunStraight(const Block& block);
  bool TurnsAgain(const Block& block) const;

  // One instruction, which must be live. Its inputs are released only as far as it takes them over.
  bool IsLive(const Instruction& instruction, const Operand* operands) const {
    for (uint32_t index = 0; instruction.checks_liveness && index < instruction.num_reads(); ++index) {
      if (!context_.slots_[operands[index].slot].has_value()) return false;
    }
    return true;
  }
  void Run(const Instruction& instruction, const Operand* operands);

  // The two ends of an asynchronous kernel, which may allocate on another thread.
  KernelContext ContextFor(const Instruction& instruction, const Operand* operands) const;
  void Conclude(const Instruction& instruction, const Operand* operands,
                StepObserver::Clock::time_point start);

  void CheckCancellation() {
    if (context_.step().cancellation.cancelled()) [[unlikely]]
      ThrowCancelled();
  }

 private:
  [[noreturn]] void ThrowCancelled();
  void RunRange(uint32_t first, uint32_t end_index);
  void RunStraightLoop(const Block& block);
  void Execute(const Instruction& instruction, const Operand* operands);
  void RunKernel(const Instruction& instruction, const Operand* operands);
  void RunObserved(const Instruction& instruction, const Operand* operands);
  void Report(const Instruction& instruction, const Operand* operands, StepObserver::Clock::time_point start);
  void RunSwitch(const Instruction& instruction, const Operand* operands);
  void RunMerge(const Instruction& instruction, const Operand* operands);
  void Pass(Operand from, Operand to);
  void Bind(KernelContext& context, const Instruction& instruction, const Operand* operands) const;
  void SettleOutputs(const Instruction& instruction, const Operand* operands);
  void SetToken(const Instruction& instruction, const Operand* operands);

  const Plan& plan_;
  Branches& branches_;
  KernelContext context_;
  const Instruction* current_ = nullptr;
};

// Where the first turn of a loop stands, when it is entered from `outer`.
FramePosition FirstIteration(const Block& block, FramePosition outer);

}  // namespace runnel
