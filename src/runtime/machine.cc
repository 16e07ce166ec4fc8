#include "runtime/machine.h"

#include <absl/strings/cord.h>

#include <algorithm>

#include "base/held_writes.h"
#include "base/scheduler.h"

namespace runnel {
namespace {

// A plan keeps so many idle machines, and two more for each thread.
constexpr int kSpareMachines = 16;
// Writes wait for kernels that cost about what a message costs its two ends, and for so long in all. A
// parameter server's look-ups then leave together, and so do a worker's sparse updates.
constexpr std::chrono::microseconds kBriefTime(60);
constexpr std::chrono::microseconds kLongestHold(400);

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
  if (!plan.blocks[0].counts_inputs) return;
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
  step_ = std::move(step);
  done_ = std::move(done);
  interpreter_.BeginStep(depth);
  const Block& root = plan_.blocks[0];
  try {
    if (depth > kMaxCallDepth) {
      throw ResourceExhausted("function calls nest more than ", kMaxCallDepth,
                              " deep; end the recursion sooner");
    }
    TakeArguments(arguments);
    if (!root.counts_inputs && depth == 0) FlushHeldWrites();
    root.counts_inputs ? BeginIteration(0) : interpreter_.RunStraight(root);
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
  const bool is_outermost = interpreter_.call_depth() == 0;
  // A kernel that a cancellation cut short is not the cause.
  const bool was_cut_short = step_->cancellation.cancelled() && status == step_->cancellation.reason();
  const Instruction* const culprit = was_cut_short ? nullptr : interpreter_.current();
  if (status.code() == Code::kResourceExhausted && culprit != nullptr && culprit->opcode == Opcode::kKernel) {
    const std::string report = step_->observer != nullptr ? step_->observer->OnOutOfMemory(slots_) : "";
    status = Status(status.code(), Cat(status.message(), report.empty() ? DescribeLargestTensors() : report));
  }
  status_ = culprit == nullptr
                ? status
                : Blame(status, plan_.infos[culprit - plan_.instructions.data()], is_outermost);
  ready_.Clear();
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

void Machine::BeginIteration(uint32_t index) {
  interpreter_.CheckCancellation();
  const Block& block = plan_.blocks[index];
  frames_[index].instructions_left = block.end_instruction - block.first_instruction;
  std::copy_n(plan_.predecessor_counts.begin() + block.first_instruction, frames_[index].instructions_left,
              counts_.missing_inputs.begin() + block.first_instruction);
  std::copy_n(plan_.reader_counts.begin() + block.first_slot, block.end_slot - block.first_slot,
              counts_.readers_left.begin() + block.first_slot);
  for (uint32_t region = block.first_region; region < block.end_region; ++region) branches_.BeginTurn(region);
  for (const uint32_t ready : block.initially_ready) ready_.Push(ready);
}

void Machine::Advance() {
  std::vector<Completion> finished;
  held_for_ = {};
  while (true) {
    try {
      while (!ready_.empty() && !has_completions_.load(std::memory_order_relaxed)) {
        const uint32_t index = ready_.Pop();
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

void Machine::DispatchRegion(uint32_t index) {
  const uint32_t block = plan_.infos[index].block;
  interpreter_.set_position(frames_[block].position);
  CountFinished(block, branches_.RunReady(index, interpreter_, ready_));
}

void Machine::Dispatch(uint32_t index) {
  const Instruction& instruction = plan_.instructions[index];
  if (instruction.region != kNoRegion && branches_.IsTimed(instruction.region)) return DispatchRegion(index);
  const Operand* const operands = counts_.Claim(index);
  interpreter_.set_current(&instruction);
  if (!interpreter_.IsLive(instruction, operands)) return Complete(index);
  interpreter_.set_position(frames_[plan_.infos[index].block].position);
  if (instruction.opcode == Opcode::kAsyncKernel) return StartAsync(index, operands);
  if (instruction.opcode == Opcode::kLoop) {
    const Block& inner = plan_.blocks[instruction.argument];
    if (inner.counts_inputs && inner.first_instruction != inner.end_instruction) {
      frames_[instruction.argument].position = FirstIteration(inner, interpreter_.position());
      return BeginIteration(instruction.argument);
    }
  }
  interpreter_.Run(instruction, operands);
  Complete(index);
}

void Machine::StartAsync(uint32_t index, const Operand* operands) {
  interpreter_.CheckCancellation();
  const Instruction& instruction = plan_.instructions[index];
  KernelContext& context = async_contexts_[instruction.argument] =
      interpreter_.ContextFor(instruction, operands);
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
  RunSoon([this] {
    const StepScope scope(&step_->cancellation, step_->numa_node);
    Advance();
  });
}

void Machine::Collect(const Completion& completion) {
  --waits_;
  const Instruction& instruction = plan_.instructions[completion.instruction];
  awaited_[instruction.argument] = nullptr;
  if (!status_.ok()) return;
  interpreter_.set_current(&instruction);
  try {
    // A wait that was cut short is not the cause.
    interpreter_.CheckCancellation();
    if (!completion.status.ok()) return Fail(completion.status);
    interpreter_.Conclude(instruction, counts_.operands.data() + instruction.first_operand,
                          async_starts_[instruction.argument]);
    Complete(completion.instruction);
  } catch (...) {
    Fail(CurrentExceptionStatus());
  }
}

void Machine::Complete(uint32_t index) {
  counts_.Retire(index, slots_.data(), [this](uint32_t successor) { ready_.Push(successor); });
  CountFinished(plan_.infos[index].block, 1);
}

void Machine::CountFinished(uint32_t index, uint32_t instructions) {
  FrameState& frame = frames_[index];
  frame.instructions_left -= instructions;
  if (frame.instructions_left > 0 || index == 0) return;
  const Block& block = plan_.blocks[index];
  if (!interpreter_.TurnsAgain(block)) return Complete(block.loop_instruction);
  ++frame.position.iteration;
  BeginIteration(index);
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
  if (std::ssize(idle_) < kSpareMachines + 2 * ThreadCount()) idle_.push_back(std::move(owned));
}

}  // namespace runnel
