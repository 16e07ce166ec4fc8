#include <algorithm>

#include "runtime/draft.h"

namespace runnel {
namespace {

class Layout {
 public:
  Layout(Draft& draft, Plan& plan)
      : draft_(draft),
        plan_(plan),
        readers_(draft.values.size()),
        slots_(draft.values.size(), kNone),
        positions_(draft.instructions.size()) {}

  void Run(bool always_count_inputs) {
    ChooseScheduling(always_count_inputs);
    regions_ = FindRegions(draft_, plan_.blocks);
    for (DraftInstruction& instruction : draft_.instructions) ChooseGuards(instruction);
    AssignOwnSlots();
    unread_ = readers_;
    plan_.instructions.reserve(draft_.instructions.size());
    plan_.infos.reserve(draft_.instructions.size());
    for (int block = 0; block < std::ssize(draft_.blocks); ++block) EmitBlock(block);
    for (int block = 0; block < std::ssize(draft_.blocks); ++block) {
      if (MayCount(block)) LinkSuccessors(block);
    }
    for (PlanArgument& argument : plan_.arguments) {
      if (argument.slot != kNone) argument.slot = readers_[argument.slot] > 0 ? slots_[argument.slot] : kNone;
    }
    for (PlanResult& result : plan_.results) result.slot = slots_[result.slot];
  }

 private:
  void ChooseScheduling(bool always_count_inputs) {
    plan_.blocks.resize(draft_.blocks.size());
    for (const DraftInstruction& instruction : draft_.instructions) {
      plan_.blocks[instruction.info.block].counts_inputs |= instruction.code.opcode == Opcode::kAsyncKernel;
    }
    for (int block = std::ssize(draft_.blocks) - 1; block >= 0; --block) {
      plan_.blocks[block].counts_inputs |= always_count_inputs;
      const int parent = draft_.blocks[block].parent;
      if (parent != kNone) plan_.blocks[parent].counts_inputs |= plan_.blocks[block].counts_inputs;
    }
  }

  // Leaves in `held` all that the instruction keeps alive without reading it.
  void ChooseGuards(DraftInstruction& instruction) {
    std::vector<int>& guards = instruction.held;
    std::vector<int> inputs = instruction.inputs;
    std::sort(inputs.begin(), inputs.end());
    for (const int condition : instruction.conditions) {
      if (instruction.code.checks_liveness && draft_.values[condition].may_be_dead &&
          !std::binary_search(inputs.begin(), inputs.end(), condition)) {
        guards.push_back(condition);
      }
    }
    // A kernel may not take over an input that it is given twice, so a guard is made the last reader.
    for (size_t index = 1; index < inputs.size(); ++index) {
      if (inputs[index] == inputs[index - 1]) guards.push_back(inputs[index]);
    }
    std::sort(guards.begin(), guards.end());
    guards.erase(std::unique(guards.begin(), guards.end()), guards.end());
    for (const int value : inputs) readers_[value] += IsLocal(value, instruction);
    for (const int value : guards) readers_[value] += IsLocal(value, instruction);
  }

  bool IsLocal(int value, const DraftInstruction& instruction) const {
    return draft_.values[value].block == static_cast<int>(instruction.info.block);
  }

  bool MayCount(int block) const { return plan_.blocks[block].counts_inputs || !regions_[block].empty(); }

  bool HasOwnSlot(const DraftValue& value) const { return value.needs_own_slot || MayCount(value.block); }

  void AssignOwnSlots() {
    std::vector<std::vector<int>> by_block(draft_.blocks.size());
    for (int id = 0; id < std::ssize(draft_.values); ++id) {
      const DraftValue& value = draft_.values[id];
      if (value.block == kNone) {
        slots_[id] = value.constant;
      } else if (HasOwnSlot(value)) {
        by_block[value.block].push_back(id);
      }
    }
    plan_.reader_counts.resize(plan_.constants.size());
    for (size_t block = 0; block < by_block.size(); ++block) {
      plan_.blocks[block].first_slot = plan_.reader_counts.size();
      for (const int id : by_block[block]) {
        slots_[id] = std::ssize(plan_.reader_counts);
        plan_.reader_counts.push_back(readers_[id]);
      }
      plan_.blocks[block].end_slot = plan_.reader_counts.size();
    }
    plan_.num_slots = plan_.reader_counts.size();
  }

  void EmitBlock(int index) {
    Block& block = plan_.blocks[index];
    block.name_hash = draft_.blocks[index].name_hash;
    for (const int value : draft_.blocks[index].next_iteration_values) {
      block.next_iteration_slots.push_back(slots_[value]);
    }
    free_slots_.clear();
    block.first_instruction = plan_.instructions.size();
    for (const int instruction : draft_.blocks[index].instructions) Emit(instruction);
    block.end_instruction = plan_.instructions.size();
    block.first_region = plan_.regions.size();
    for (const Region& relative : regions_[index]) {
      const Region region{block.first_instruction + relative.first, block.first_instruction + relative.end};
      for (uint32_t at = region.first; at < region.end; ++at)
        plan_.instructions[at].region = plan_.regions.size();
      plan_.regions.push_back(region);
    }
    block.end_region = plan_.regions.size();
  }

  void Emit(int index) {
    DraftInstruction& instruction = draft_.instructions[index];
    Instruction code = instruction.code;
    code.first_operand = plan_.operands.size();
    code.num_inputs = instruction.inputs.size();
    code.num_guards = instruction.held.size();
    code.num_outputs = instruction.outputs.size();
    code.has_token = instruction.token != kNone && readers_[instruction.token] > 0;
    if (code.opcode == Opcode::kKernel && code.num_outputs == 1 && readers_[instruction.outputs[0]] > 0 &&
        !code.has_token) {
      code.scalar_function = code.kernel->scalar_function();
      code.scalar_dtype = draft_.values[instruction.outputs[0]].dtype;
    }
    if (code.opcode == Opcode::kAsyncKernel) code.argument = plan_.num_async_kernels++;
    if (code.opcode == Opcode::kLoop)
      plan_.blocks[code.argument].loop_instruction = plan_.instructions.size();

    // Slots are given back only after the outputs have theirs, so that the two never overlap.
    std::vector<int> finished;
    for (const auto* reads : {&instruction.inputs, &instruction.held}) {
      for (const int value : *reads) {
        const bool is_last = IsLocal(value, instruction) && --unread_[value] == 0;
        AddOperand(value, is_last);
        if (is_last) finished.push_back(value);
      }
    }
    if (code.has_token) instruction.outputs.push_back(instruction.token);
    for (const int value : instruction.outputs) {
      if (slots_[value] == kNone) slots_[value] = TakeFreeSlot();
      const bool is_unread = readers_[value] == 0 && !draft_.values[value].is_result;
      AddOperand(value, is_unread);
      if (is_unread) finished.push_back(value);
    }
    for (const int value : finished) {
      if (!HasOwnSlot(draft_.values[value])) free_slots_.push_back(slots_[value]);
    }

    positions_[index] = plan_.instructions.size();
    plan_.instructions.push_back(code);
    plan_.infos.push_back(std::move(instruction.info));
  }

  void AddOperand(int value, bool is_last_use) {
    plan_.operands.push_back({static_cast<uint32_t>(slots_[value]), is_last_use});
    plan_.operand_dtypes.push_back(draft_.values[value].dtype);
  }

  int TakeFreeSlot() {
    if (free_slots_.empty()) return static_cast<int>(plan_.num_slots++);
    const int slot = free_slots_.back();
    free_slots_.pop_back();
    return slot;
  }

  void LinkSuccessors(int index) {
    plan_.predecessor_counts.resize(plan_.instructions.size());
    Block& block = plan_.blocks[index];
    for (const int id : draft_.blocks[index].instructions) {
      const uint32_t region = plan_.instructions[positions_[id]].region;
      if (!block.counts_inputs && region == kNoRegion) continue;
      std::vector<int> predecessors = Predecessors(draft_, draft_.instructions[id]);
      if (!block.counts_inputs)
        std::erase_if(predecessors,
                      [&](int earlier) { return !plan_.regions[region].Has(positions_[earlier]); });
      for (const int earlier : predecessors)
        plan_.infos[positions_[earlier]].successors.push_back(positions_[id]);
      plan_.predecessor_counts[positions_[id]] = predecessors.size();
      if (predecessors.empty() && block.counts_inputs) block.initially_ready.push_back(positions_[id]);
    }
  }

  Draft& draft_;
  Plan& plan_;
  std::vector<uint32_t> readers_;    // By value.
  std::vector<uint32_t> unread_;     // By value: the readers not yet emitted.
  std::vector<int> slots_;           // By value.
  std::vector<uint32_t> positions_;  // By draft instruction.
  std::vector<int> free_slots_;
  std::vector<std::vector<Region>> regions_;  // By block.
};

}  // namespace

std::unique_ptr<const Plan> LayOut(Draft draft, bool always_count_inputs, bool always_share_regions) {
  draft.plan.always_shares_regions = always_share_regions;
  auto plan = std::make_unique<Plan>(std::move(draft.plan));
  Layout(draft, *plan).Run(always_count_inputs);
  return plan;
}

}  // namespace runnel
