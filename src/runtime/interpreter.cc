#include "runtime/interpreter.h"

#include <algorithm>

#include "base/hash.h"
#include "runtime/branches.h"

namespace runnel {
namespace {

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

}  // namespace

FramePosition FirstIteration(const Block& block, FramePosition outer) {
  return {WireHashCombine(outer.frame_id, WireHashCombine(outer.iteration, block.name_hash)), 0};
}

Interpreter::Interpreter(const Plan& plan, Tensor* slots, const std::shared_ptr<Step>& step, Arena& arena,
                         Branches& branches)
    : plan_(plan), branches_(branches) {
  context_.slots_ = slots;
  context_.arena_ = &arena;
  context_.device_ = plan.device.get();
  context_.step_ = &step;
}

void Interpreter::ThrowCancelled() {
  current_ = nullptr;
  throw Error(context_.step().cancellation.reason());
}

[[gnu::always_inline]] inline void Interpreter::Pass(Operand from, Operand to) {
  if (to.is_last_use) return;
  Tensor& source = slots()[from.slot];
  Tensor& target = slots()[to.slot];
  if (source.is_inline() && target.is_inline() && source.rank() == 0) {
    std::memcpy(target.BecomeScalar(source.dtype()), source.raw(), Tensor::kInlineBytes);
  } else if (from.is_last_use) {
    target = std::move(source);
  } else {
    target = source;
  }
}

inline void Interpreter::Bind(KernelContext& context, const Instruction& instruction,
                              const Operand* operands) const {
  context.inputs_ = operands;
  context.outputs_ = operands + instruction.num_reads();
  context.output_dtypes_ = plan_.operand_dtypes.data() + instruction.first_operand + instruction.num_reads();
  context.num_inputs_ = instruction.num_inputs;
  context.num_outputs_ = instruction.num_outputs;
}

// Later kernels trust the declared dtypes, so no other may get past here.
inline void Interpreter::SettleOutputs(const Instruction& instruction, const Operand* operands) {
  const DType* dtypes = plan_.operand_dtypes.data() + instruction.first_operand;
  for (uint32_t index = instruction.num_reads(), end = index + instruction.num_outputs; index < end;
       ++index) {
    Tensor& output = slots()[operands[index].slot];
    if (output.dtype() != dtypes[index]) [[unlikely]] {
      Require(instruction.may_yield_dead && !output.has_value(), "its output ",
              index - instruction.num_reads(), " is declared as ", dtypes[index], " but is ", output.dtype());
    }
    if (operands[index].is_last_use) output.Clear();
    output.CountText();
  }
}

inline void Interpreter::SetToken(const Instruction& instruction, const Operand* operands) {
  if (!instruction.has_token) return;
  slots()[operands[instruction.num_reads() + instruction.num_outputs].slot].Reallocate(DType::kBool, Shape());
}

inline void Interpreter::RunKernel(const Instruction& instruction, const Operand* operands) {
  CheckCancellation();
  Bind(context_, instruction, operands);
  if (context_.step().observer == nullptr) [[likely]] {
    instruction.kernel->Run(context_);
  } else {
    RunObserved(instruction, operands);
  }
  SettleOutputs(instruction, operands);
}

void Interpreter::RunObserved(const Instruction& instruction, const Operand* operands) {
  const auto start = StepObserver::Clock::now();
  instruction.kernel->Run(context_);
  Report(instruction, operands, start);
}

void Interpreter::Report(const Instruction& instruction, const Operand* operands,
                         StepObserver::Clock::time_point start) {
  const auto end = StepObserver::Clock::now();
  const InstructionInfo& info = plan_.infos[&instruction - plan_.instructions.data()];
  std::vector<const Tensor*> outputs(instruction.num_outputs);
  for (uint32_t index = 0; index < instruction.num_outputs; ++index) {
    outputs[index] = &slots()[operands[instruction.num_reads() + index].slot];
  }
  context_.step().observer->OnKernel({info.node, info.op, info.device->name, start, end, outputs});
}

inline void Interpreter::RunSwitch(const Instruction& instruction, const Operand* operands) {
  const Tensor& choice = slots()[operands[1].slot];
  Require(choice.rank() == 0, "its predicate must be a scalar but is ", choice);
  // An index out of range takes the last branch, which is a Case's default.
  const uint32_t port = choice.dtype() == DType::kBool ? *choice.data<bool>() : *choice.data<int32_t>();
  Require(instruction.num_outputs > 0, "it has no outputs");
  Pass(operands[0], operands[instruction.num_reads() + std::min(port, instruction.num_outputs - 1)]);
}

[[gnu::always_inline]] inline void Interpreter::RunMerge(const Instruction& instruction,
                                                         const Operand* operands) {
  const Operand* outputs = operands + instruction.num_reads();
  for (uint32_t index = 0; index < instruction.num_inputs; ++index) {
    if (!slots()[operands[index].slot].has_value()) continue;
    Pass(operands[index], outputs[0]);
    if (!outputs[1].is_last_use)
      *static_cast<uint32_t*>(slots()[outputs[1].slot].BecomeScalar(DType::kInt32)) = index;
    return;
  }
}

[[gnu::always_inline]] inline void Interpreter::Execute(const Instruction& instruction,
                                                        const Operand* operands) {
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

void Interpreter::Run(const Instruction& instruction, const Operand* operands) {
  Execute(instruction, operands);
}

KernelContext Interpreter::ContextFor(const Instruction& instruction, const Operand* operands) const {
  KernelContext context = Beside().context_;
  Bind(context, instruction, operands);
  return context;
}

void Interpreter::Conclude(const Instruction& instruction, const Operand* operands,
                           StepObserver::Clock::time_point start) {
  if (context_.step().observer != nullptr) Report(instruction, operands, start);
  SettleOutputs(instruction, operands);
  SetToken(instruction, operands);
}

bool Interpreter::TurnsAgain(const Block& block) const {
  return std::any_of(block.next_iteration_slots.begin(), block.next_iteration_slots.end(),
                     [&](uint32_t slot) { return slots()[slot].has_value(); });
}

void Interpreter::RunStraight(const Block& block) {
  uint32_t next = block.first_instruction;
  for (uint32_t region = block.first_region; region < block.end_region; ++region) {
    if (!branches_.BeginTurn(region)) [[likely]]
      continue;
    RunRange(next, plan_.regions[region].first);
    branches_.RunWhole(region, *this);
    next = plan_.regions[region].end;
  }
  RunRange(next, block.end_instruction);
}

void Interpreter::RunRange(uint32_t first, uint32_t end_index) {
  const Instruction* const end = plan_.instructions.data() + end_index;
  const Operand* const all_operands = plan_.operands.data();
  Tensor* const slots = context_.slots_;
  const bool is_observed = context_.step().observer != nullptr;
  for (const auto* next = plan_.instructions.data() + first; next != end; ++next) {
    const Operand* operands = all_operands + next->first_operand;
    current_ = next;
    if (next->scalar_function != nullptr && !is_observed && RunOnScalars(*next, operands, slots)) continue;
    if (IsLive(*next, operands)) Execute(*next, operands);
    Release(operands, next->num_reads(), slots);
  }
}

void Interpreter::RunStraightLoop(const Block& block) {
  const FramePosition outer = std::exchange(context_.position_, FirstIteration(block, context_.position_));
  do {
    CheckCancellation();
    RunStraight(block);
    ++context_.position_.iteration;
  } while (TurnsAgain(block));
  context_.position_ = outer;
}

}  // namespace runnel
