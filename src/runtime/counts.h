#pragma once

#include <vector>

#include "runtime/plan.h"

namespace runnel {

// What a step keeps to run instructions in any order that their dependencies allow.
struct Counts {
  explicit Counts(const Plan& plan) : plan(plan) {
    if (!plan.blocks[0].counts_inputs && plan.regions.empty()) return;
    operands = plan.operands;
    missing_inputs.resize(plan.instructions.size());
    readers_left.resize(plan.reader_counts.size());
  }

  // The operands of an instruction that is about to run, with the last use of each input as it has turned
  // out.
  const Operand* Claim(uint32_t index) {
    const Instruction& instruction = plan.instructions[index];
    const Block& block = plan.blocks[plan.infos[index].block];
    Operand* const own = operands.data() + instruction.first_operand;
    for (uint32_t input = 0; input < instruction.num_inputs; ++input)
      own[input].is_last_use = block.Owns(own[input].slot) && readers_left[own[input].slot] == 1;
    return own;
  }

  // Releases what only this instruction still read, and calls on_ready(index) for those that waited only for
  // it.
  template <class OnReady>
  void Retire(uint32_t index, Tensor* slots, const OnReady& on_ready) {
    const Instruction& instruction = plan.instructions[index];
    const InstructionInfo& info = plan.infos[index];
    const Block& block = plan.blocks[info.block];
    for (uint32_t read = 0; read < instruction.num_reads(); ++read) {
      const uint32_t slot = operands[instruction.first_operand + read].slot;
      if (block.Owns(slot) && --readers_left[slot] == 0) slots[slot].Clear();
    }
    for (const uint32_t successor : info.successors) {
      if (--missing_inputs[successor] == 0) on_ready(successor);
    }
  }

  const Plan& plan;
  std::vector<Operand> operands;
  std::vector<uint32_t> missing_inputs;  // By instruction.
  std::vector<uint32_t> readers_left;    // By slot.
};

}  // namespace runnel
