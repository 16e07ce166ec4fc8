#pragma once

#include <optional>
#include <vector>

#include "graph/op_traits.h"
#include "runtime/plan.h"

namespace runnel {

// A plan before layout: instructions refer to values, not yet to slots. All ints index the Draft's lists.

inline constexpr int kNone = -1;

struct DraftValue {
  DType dtype = DType::kInvalid;
  // The block whose instructions release it; kNone for a constant, which is never released.
  int block = kNone;
  // The instruction of that block that must run first, if any.
  int producer = kNone;
  int constant = kNone;
  bool may_be_dead = false;
  // It is written or read from outside its block's instruction order, so it shares its slot with nothing.
  bool needs_own_slot = false;
  bool is_result = false;
};

struct DraftInstruction {
  Instruction code;
  InstructionInfo info;
  std::vector<int> inputs;
  // Values to wait for. Those that may be dead become guards.
  std::vector<int> conditions;
  // Values that a kLoop keeps alive for the instructions inside it.
  std::vector<int> held;
  // Instructions to wait for, whether they are dead or not.
  std::vector<int> after;
  std::vector<int> outputs;
  int token = kNone;
  // Its kernel has no state and cannot wait, so the order in which it runs shows in nothing but memory.
  bool may_run_early = false;
  OpTraits op;
  // It may wait, or change state. A kLoop's own instructions say that for it.
  bool has_effects = false;
};

struct DraftBlock {
  std::vector<int> instructions;
  std::vector<int> next_iteration_values;
  uint64_t name_hash = 0;
  int parent = kNone;
};

struct Draft {
  // Holds the kernels, constants, arguments and results, with values in place of slots.
  Plan plan;
  std::vector<DraftValue> values;
  std::vector<DraftInstruction> instructions;
  std::vector<DraftBlock> blocks;  // Parents come before their children.
};

// The instructions of its block that it waits for.
std::vector<int> Predecessors(const Draft& draft, const DraftInstruction& instruction);

// Moves up the instructions that read only a tensor's shape, and those that are the last of several to read a
// tensor. In the graph's own order, a training step would hold every activation until its end.
void FreeTensorsEarly(Draft& draft);

// For each block, its regions by positions within it. `blocks` need only say whether they count inputs.
std::vector<std::vector<Region>> FindRegions(const Draft& draft, const std::vector<Block>& blocks);

// Chooses how each block is scheduled, gives out slots and marks last uses.
std::unique_ptr<const Plan> LayOut(Draft draft, bool always_count_inputs, bool always_share_regions);

}  // namespace runnel
