#include "exec/machine.h"

#include <absl/strings/cord.h>

#include <algorithm>

#include "base/denormals.h"
#include "base/hash.h"
#include "base/held_writes.h"
#include "base/numa.h"
#include "base/thread_pool.h"

namespace runnel {
namespace {

constexpr size_t kMaxIdleMachines = 16;
// Writes wait for kernels that cost less than a write does, and for so long in all.
constexpr std::chrono::microseconds kBriefTime(10);
constexpr std::chrono::microseconds kLongestHold(100);

FramePosition FirstIteration(const Block& block, FramePosition outer) {
  return {WireHashCombine(outer.frame_id, WireHashCombine(outer.iteration, block.name_hash)), 0};
}

inline void Release(const Operand* operands, uint32_t count, Tensor* slots) {
  for (const Operand* end = operands + count; operands != end; ++operands) {
    if (operands->is_last_use) slots[operands->slot].Clear();
  }
}

// Runs and releases as any kernel does, unless an input is dead or no scalar.
inline bool RunOnScalars(const Instruction& instruction, const Operand* operands, Tensor* slots) {
  const Operand first = operands[0];
  const Operand last = operands[instruction.num_inputs - 1];
  Tensor& a = slots[first.slot];
  Tensor& b = slots[last.slot];
  if (!a.has_value() || !b.has_value() || (a.rank() | b.rank()) != 0) return false;
  const Operand* const guards = operands + instruction.num_inputs;
  const uint32_t num_guards = instruction.num_guards;
  for (uint32_t index = 0; index < num_guards; ++index) {
    if (!slots[guards[index].slot].has_value()) return false;
  }
  instruction.scalar_function(a.raw(), b.raw(),
                              slots[guards[num_guards].slot].BecomeScalar(instruction.scalar_dtype));
  if (first.is_last_use) a.Clear();
  if (last.is_last_use) b.Clear();
  Release(guards, num_guards, slots);
  return true;
}

// TensorFlow's Python client finds the failed op by the mark at the end. An error that comes out of nested
// calls keeps its mark, and gains only the outermost call.
Status Blame(const Status& status, const InstructionInfo& info, bool is_outermost) {
  const bool is_marked = ToStd(status.message()).ends_with("}}]]");
  if (is_marked && !is_outermost) return status;
  Status blamed(status.code(), Cat("node '", info.node, "' (op ", info.op, "): ", status.message(),
                                   is_marked ? "" : Cat(" [[{{node ", info.node, "}}]]")));
  status.ForEachPayload([&](absl::string_view url, const absl::Cord& data) { blamed.SetPayload(url, data); });
  return blamed;
}

}  // namespace

Machine::Machine(const Plan& plan, MachinePool& pool) : plan_(plan), pool_(pool), slots_(plan.num_slots) {
  std::copy(plan.constants.begin(), plan.constants.end(), slots_.begin());
  context_.slots_ = slots_.data();
  context_.arena_ = &arena_;
  context_.device_ = plan.device.get();
  context_.step_ = &step_;
  if (!plan.blocks[0].counts_inputs) return;
  operands_ = plan.operands;
  missing_inputs_.resize(plan.instructions.size());
  readers_left_.resize(plan.reader_counts.size());
  is_brief_.resize(plan.instructions.size());
  frames_.resize(plan.blocks.size());
  async_contexts_.resize(plan.num_async_kernels);
  async_starts_.resize(plan.num_async_kernels);
  awaited_.resize(plan.num_async_kernels);
  SetListed(true);
}

Machine::~Machine() {
  if (plan_.blocks[0].counts_inputs) SetListed(false);
}

void Machine::Start(std::shared_ptr<Step> step, std::vector<Tensor> arguments, int depth,
                    ResultsCallback done) {
  const FlushDenormals flush;
  step_ = std::move(step);
  done_ = std::move(done);
  current_ = nullptr;
  context_.call_depth_ = depth;
  context_.position_ = {};
  const Block& root = plan_.blocks[0];
  if (step_->numa_node >= 0) KeepThreadOnNumaNode(step_->numa_node);
  try {
    if (depth > kMaxCallDepth) {
      throw ResourceExhausted("function calls nest more than ", kMaxCallDepth,
                              " deep; end the recursion sooner");
    }
    TakeArguments(arguments);
    if (!root.counts_inputs && depth == 0) FlushHeldWrites();
    root.counts_inputs ? BeginIteration(0) : RunStraight(root);
  } catch (...) {
    Fail(CurrentExceptionStatus());
  }
  root.counts_inputs ? Advance() : Finish();
}

void Machine::TakeArguments(std::vector<Tensor>& arguments) {
  Require(arguments.size() >= plan_.arguments.size(), "the graph takes ", plan_.arguments.size(),
          " arguments but is given ", arguments.size());
  for (size_t index = 0; index < plan_.arguments.size(); ++index) {
    const PlanArgument& argument = plan_.arguments[index];
    if (argument.slot < 0) continue;
    Require(arguments[index].dtype() == argument.dtype, "'", argument.name, "' must be ", argument.dtype,
            " but is given ", arguments[index]);
    slots_[argument.slot] = std::move(arguments[index]);
  }
}

std::vector<Tensor> Machine::TakeResults() {
  std::vector<Tensor> results;
  results.reserve(plan_.results.size());
  for (const PlanResult& result : plan_.results) {
    Tensor value = std::move(slots_[result.slot]);
    Require(value.has_value(), "'", result.name,
            "' has no value, because it lies on a branch that was not taken; fetch the result of the Merge");
    results.push_back(value.is_volatile() ? value.Clone() : std::move(value));
  }
  return results;
}

void Machine::Fail(Status status) {
  if (!status_.ok()) return;
  const bool is_outermost = context_.call_depth_ == 0;
  if (status.code() == Code::kResourceExhausted && current_ != nullptr &&
      current_->opcode == Opcode::kKernel) {
    const std::string report = step_->observer != nullptr ? step_->observer->OnOutOfMemory(slots_) : "";
    status = Status(status.code(), Cat(status.message(), report.empty() ? DescribeLargestTensors() : report));
  }
  status_ = current_ == nullptr
                ? status
                : Blame(status, plan_.infos[current_ - plan_.instructions.data()], is_outermost);
  ready_.clear();
  // A function with nothing to stop leaves it to its caller, which can say where the call was made.
  if (is_outermost || waits_ > 0) step_->cancellation.Cancel(status_);
}

void Machine::Finish() {
  std::vector<Tensor> results;
  Status status = std::exchange(status_, Status());
  if (status.ok()) status = Capture([&] { results = TakeResults(); });
  if (!status.ok()) {
    for (size_t slot = plan_.constants.size(); slot < slots_.size(); ++slot) slots_[slot].Clear();
  }
  arena_.EndStep();
  const ResultsCallback done = std::exchange(done_, nullptr);
  step_.reset();
  pool_.GiveBack(this);
  done(std::move(status), std::move(results));
}

inline void Machine::CheckCancellation() {
  if (step_->cancellation.cancelled()) [[unlikely]] {
    current_ = nullptr;
    throw Error(step_->cancellation.reason());
  }
}

inline bool Machine::IsLive(const Instruction& instruction, const Operand* operands) const {
  if (!instruction.checks_liveness) return true;
  for (uint32_t index = 0; index < instruction.num_reads(); ++index) {
    if (!slots_[operands[index].slot].has_value()) return false;
  }
  return true;
}

[[gnu::always_inline]] inline void Machine::Pass(Operand from, Operand to) {
  if (to.is_last_use) return;
  Tensor& source = slots_[from.slot];
  Tensor& target = slots_[to.slot];
  if (source.is_inline() && target.is_inline() && source.rank() == 0) {
    std::memcpy(target.BecomeScalar(source.dtype()), source.raw(), Tensor::kInlineBytes);
  } else if (from.is_last_use) {
    target = std::move(source);
  } else {
    target = source;
  }
}

inline void Machine::Bind(KernelContext& context, const Instruction& instruction,
                          const Operand* operands) const {
  context.inputs_ = operands;
  context.outputs_ = operands + instruction.num_reads();
  context.output_dtypes_ = plan_.operand_dtypes.data() + instruction.first_operand + instruction.num_reads();
  context.num_inputs_ = instruction.num_inputs;
  context.num_outputs_ = instruction.num_outputs;
}

// Later kernels trust the declared dtypes, so no other may get past here.
inline void Machine::SettleOutputs(const Instruction& instruction, const Operand* operands) {
  const DType* dtypes = plan_.operand_dtypes.data() + instruction.first_operand;
  for (uint32_t index = instruction.num_reads(), end = index + instruction.num_outputs; index < end;
       ++index) {
    Tensor& output = slots_[operands[index].slot];
    if (output.dtype() != dtypes[index]) [[unlikely]] {
      Require(instruction.may_yield_dead && !output.has_value(), "its output ",
              index - instruction.num_reads(), " is declared as ", dtypes[index], " but is ", output.dtype());
    }
    if (operands[index].is_last_use) output.Clear();
    output.CountText();
  }
}

inline void Machine::SetToken(const Instruction& instruction, const Operand* operands) {
  if (!instruction.has_token) return;
  slots_[operands[instruction.num_reads() + instruction.num_outputs].slot].Reallocate(DType::kBool, Shape());
}

inline void Machine::RunKernel(const Instruction& instruction, const Operand* operands) {
  CheckCancellation();
  Bind(context_, instruction, operands);
  if (step_->observer == nullptr) [[likely]] {
    instruction.kernel->Run(context_);
  } else {
    RunObserved(instruction, operands);
  }
  SettleOutputs(instruction, operands);
}

void Machine::RunObserved(const Instruction& instruction, const Operand* operands) {
  const auto start = StepObserver::Clock::now();
  instruction.kernel->Run(context_);
  Report(instruction, operands, start);
}

void Machine::Report(const Instruction& instruction, const Operand* operands,
                     StepObserver::Clock::time_point start) {
  const auto end = StepObserver::Clock::now();
  const InstructionInfo& info = plan_.infos[&instruction - plan_.instructions.data()];
  std::vector<const Tensor*> outputs(instruction.num_outputs);
  for (uint32_t index = 0; index < instruction.num_outputs; ++index) {
    outputs[index] = &slots_[operands[instruction.num_reads() + index].slot];
  }
  step_->observer->OnKernel({info.node, info.op, info.device->name, start, end, outputs});
}

inline void Machine::RunSwitch(const Instruction& instruction, const Operand* operands) {
  const Tensor& choice = slots_[operands[1].slot];
  Require(choice.rank() == 0, "its predicate must be a scalar but is ", choice);
  // An index out of range takes the last branch, which is a Case's default.
  const uint32_t port = choice.dtype() == DType::kBool ? *choice.data<bool>() : *choice.data<int32_t>();
  Require(instruction.num_outputs > 0, "it has no outputs");
  Pass(operands[0], operands[instruction.num_reads() + std::min(port, instruction.num_outputs - 1)]);
}

[[gnu::always_inline]] inline void Machine::RunMerge(const Instruction& instruction,
                                                     const Operand* operands) {
  const Operand* outputs = operands + instruction.num_reads();
  for (uint32_t index = 0; index < instruction.num_inputs; ++index) {
    if (!slots_[operands[index].slot].has_value()) continue;
    Pass(operands[index], outputs[0]);
    if (!outputs[1].is_last_use)
      *static_cast<uint32_t*>(slots_[outputs[1].slot].BecomeScalar(DType::kInt32)) = index;
    return;
  }
}

[[gnu::always_inline]] inline void Machine::Execute(const Instruction& instruction, const Operand* operands) {
  switch (instruction.opcode) {
    case Opcode::kKernel:
    case Opcode::kAsyncKernel:
      RunKernel(instruction, operands);
      break;
    case Opcode::kMove:
      Pass(operands[0], operands[instruction.num_reads()]);
      break;
    case Opcode::kGate:
      break;
    case Opcode::kSwitch:
      RunSwitch(instruction, operands);
      break;
    case Opcode::kMerge:
      RunMerge(instruction, operands);
      break;
    case Opcode::kLoop:
      RunStraightLoop(plan_.blocks[instruction.argument]);
      break;
  }
  SetToken(instruction, operands);
}

bool Machine::TurnsAgain(const Block& block) const {
  return std::any_of(block.next_iteration_slots.begin(), block.next_iteration_slots.end(),
                     [&](uint32_t slot) { return slots_[slot].has_value(); });
}

void Machine::RunStraight(const Block& block) {
  const Instruction* const end = plan_.instructions.data() + block.end_instruction;
  const Operand* const all_operands = plan_.operands.data();
  Tensor* const slots = slots_.data();
  const bool is_observed = step_->observer != nullptr;
  for (const auto* next = plan_.instructions.data() + block.first_instruction; next != end; ++next) {
    const Operand* operands = all_operands + next->first_operand;
    current_ = next;
    if (next->scalar_function != nullptr && !is_observed && RunOnScalars(*next, operands, slots)) continue;
    if (IsLive(*next, operands)) Execute(*next, operands);
    Release(operands, next->num_reads(), slots);
  }
}

void Machine::RunStraightLoop(const Block& block) {
  const FramePosition outer = std::exchange(context_.position_, FirstIteration(block, context_.position_));
  do {
    CheckCancellation();
    RunStraight(block);
    ++context_.position_.iteration;
  } while (TurnsAgain(block));
  context_.position_ = outer;
}

void Machine::BeginIteration(uint32_t index) {
  CheckCancellation();
  const Block& block = plan_.blocks[index];
  frames_[index].instructions_left = block.end_instruction - block.first_instruction;
  std::copy_n(plan_.predecessor_counts.begin() + block.first_instruction, frames_[index].instructions_left,
              missing_inputs_.begin() + block.first_instruction);
  std::copy_n(plan_.reader_counts.begin() + block.first_slot, block.end_slot - block.first_slot,
              readers_left_.begin() + block.first_slot);
  ready_.insert(ready_.end(), block.initially_ready.begin(), block.initially_ready.end());
}

void Machine::Advance() {
  const FlushDenormals flush;
  std::vector<Completion> finished;
  held_for_ = {};
  while (true) {
    try {
      while (!ready_.empty() && !has_completions_.load(std::memory_order_relaxed)) {
        const uint32_t index = ready_.back();
        ready_.pop_back();
        HasHeldWrites() ? DispatchWithHeldWrites(index) : Dispatch(index);
      }
    } catch (...) {
      Fail(CurrentExceptionStatus());
    }
    if (waits_ == 0) return Finish();
    {
      const std::lock_guard lock(mutex_);
      is_parked_ = completions_.empty();
      if (is_parked_) {
        parked_at_ = std::chrono::steady_clock::now();
        return;
      }
      finished.swap(completions_);
      has_completions_.store(false, std::memory_order_relaxed);
    }
    for (const Completion& completion : finished) Collect(completion);
    finished.clear();
    if (waits_ == 0 && ready_.empty()) return Finish();
  }
}

void Machine::DispatchWithHeldWrites(uint32_t index) {
  if (!is_brief_[index] || held_for_ > kLongestHold) {
    FlushHeldWrites();
    held_for_ = {};
  }
  const auto start = std::chrono::steady_clock::now();
  Dispatch(index);
  const auto time = std::chrono::steady_clock::now() - start;
  held_for_ += time;
  // A loop may turn any number of times.
  is_brief_[index] = time < kBriefTime && plan_.instructions[index].opcode != Opcode::kLoop;
}

void Machine::Dispatch(uint32_t index) {
  const Instruction& instruction = plan_.instructions[index];
  const Operand* planned = plan_.operands.data() + instruction.first_operand;
  Operand* operands = operands_.data() + instruction.first_operand;
  current_ = &instruction;
  if (!IsLive(instruction, operands)) return Complete(index);
  for (uint32_t input = 0; input < instruction.num_inputs; ++input) {
    operands[input].is_last_use = planned[input].is_last_use && readers_left_[planned[input].slot] == 1;
  }
  context_.position_ = frames_[plan_.infos[index].block].position;
  if (instruction.opcode == Opcode::kAsyncKernel) return StartAsync(index, operands);
  if (instruction.opcode == Opcode::kLoop) {
    const Block& inner = plan_.blocks[instruction.argument];
    if (inner.counts_inputs && inner.first_instruction != inner.end_instruction) {
      frames_[instruction.argument].position = FirstIteration(inner, context_.position_);
      return BeginIteration(instruction.argument);
    }
  }
  Execute(instruction, operands);
  Complete(index);
}

void Machine::StartAsync(uint32_t index, const Operand* operands) {
  CheckCancellation();
  const Instruction& instruction = plan_.instructions[index];
  KernelContext& context = async_contexts_[instruction.argument] = context_;
  // It may allocate on another thread.
  context.arena_ = nullptr;
  Bind(context, instruction, operands);
  if (step_->observer != nullptr) async_starts_[instruction.argument] = StepObserver::Clock::now();
  static_cast<const AsyncKernel*>(instruction.kernel)->Start(context, [this, index](Status status) {
    Post(index, std::move(status));
  });
  awaited_[instruction.argument] = &plan_.infos[index];
  ++waits_;
}

void Machine::Post(uint32_t index, Status status) {
  std::unique_lock lock(mutex_);
  completions_.push_back({index, std::move(status)});
  has_completions_.store(true, std::memory_order_relaxed);
  if (!std::exchange(is_parked_, false)) return;
  lock.unlock();
  RunOnPool([this] {
    if (step_->numa_node >= 0) KeepThreadOnNumaNode(step_->numa_node);
    Advance();
  });
}

void Machine::Collect(const Completion& completion) {
  --waits_;
  const Instruction& instruction = plan_.instructions[completion.instruction];
  awaited_[instruction.argument] = nullptr;
  if (!status_.ok()) return;
  const Operand* operands = operands_.data() + instruction.first_operand;
  current_ = &instruction;
  try {
    // A wait that was cut short is not the cause.
    CheckCancellation();
    if (!completion.status.ok()) return Fail(completion.status);
    if (step_->observer != nullptr) Report(instruction, operands, async_starts_[instruction.argument]);
    SettleOutputs(instruction, operands);
    SetToken(instruction, operands);
    Complete(completion.instruction);
  } catch (...) {
    Fail(CurrentExceptionStatus());
  }
}

void Machine::Complete(uint32_t index) {
  const Instruction& instruction = plan_.instructions[index];
  const Operand* planned = plan_.operands.data() + instruction.first_operand;
  for (uint32_t read = 0; read < instruction.num_reads(); ++read) {
    const uint32_t slot = planned[read].slot;
    if (planned[read].is_last_use && --readers_left_[slot] == 0) slots_[slot].Clear();
  }
  const InstructionInfo& info = plan_.infos[index];
  for (const uint32_t successor : info.successors) {
    if (--missing_inputs_[successor] == 0) ready_.push_back(successor);
  }
  FrameState& frame = frames_[info.block];
  if (--frame.instructions_left > 0 || info.block == 0) return;
  const Block& block = plan_.blocks[info.block];
  if (!TurnsAgain(block)) return Complete(block.loop_instruction);
  ++frame.position.iteration;
  BeginIteration(info.block);
}

Machine* MachinePool::Take() {
  {
    const std::lock_guard lock(mutex_);
    if (!idle_.empty()) {
      Machine* machine = idle_.back().release();
      idle_.pop_back();
      return machine;
    }
  }
  return new Machine(plan_, *this);
}

void MachinePool::GiveBack(Machine* machine) {
  std::unique_ptr<Machine> owned(machine);
  const std::lock_guard lock(mutex_);
  if (idle_.size() < kMaxIdleMachines) idle_.push_back(std::move(owned));
}

}  // namespace runnel
