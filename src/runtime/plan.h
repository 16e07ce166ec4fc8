#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/kernel.h"

namespace runnel {

// A plan is a tree of blocks, one for each loop frame, over one array of tensor slots. An empty slot is a
// dead tensor. docs/internals/executor.md explains the design.

enum class Opcode : uint8_t {
  kKernel,
  kAsyncKernel,
  // Enter, Exit, NextIteration, results, and any alias that must become a value of its own.
  kMove,
  // Does nothing but turn many guards into one token.
  kGate,
  kSwitch,
  kMerge,
  kLoop,
};

inline constexpr uint32_t kNoRegion = ~uint32_t{0};

// Its operands lie together in Plan::operands: inputs, guards, outputs, and last the token if it has one.
// A guard is a slot that must be live but is not read. A token is a slot that says the instruction ran.
// On an output, is_last_use means that nothing reads it.
struct Instruction {
  const Kernel* kernel = nullptr;
  Kernel::ScalarFunction scalar_function = nullptr;
  uint32_t first_operand = 0;
  uint32_t num_inputs = 0;
  uint32_t num_guards = 0;
  uint32_t num_outputs = 0;
  // The block that a kLoop runs, or the number of a kAsyncKernel among its kind.
  uint32_t argument = 0;
  uint32_t region = kNoRegion;
  DType scalar_dtype = DType::kInvalid;
  Opcode opcode = Opcode::kKernel;
  // It is skipped if an input or a guard is dead.
  bool checks_liveness = false;
  bool has_token = false;
  // A _Recv's output is dead when its sender's was.
  bool may_yield_dead = false;

  uint32_t num_reads() const { return num_inputs + num_guards; }
};

// What is needed only to schedule by counting, or to report.
struct InstructionInfo {
  std::string node;
  std::string op;
  uint32_t block = 0;
  const Device* device = nullptr;
  // In a straight block, only those in the same region count here and in Plan::predecessor_counts.
  std::vector<uint32_t> successors;
  // The device that a _Recv waits for.
  std::string sender;
};

// Neighbouring instructions of a block that neither wait nor change any state, and that do not all depend on
// one another. In whichever order they run, and on whichever threads, the results are the same.
struct Region {
  uint32_t first = 0;
  uint32_t end = 0;

  bool Has(uint32_t instruction) const { return instruction >= first && instruction < end; }
};

struct Block {
  uint32_t first_instruction = 0;
  uint32_t end_instruction = 0;
  uint64_t name_hash = 0;
  // The kLoop that runs it.
  uint32_t loop_instruction = 0;
  // The loop turns again if any of these is live at the end of an iteration.
  std::vector<uint32_t> next_iteration_slots;

  uint32_t first_region = 0;
  uint32_t end_region = 0;

  // If nothing in it can wait, a block runs straight through, and is_last_use is known ahead. Otherwise it
  // counts each instruction's missing inputs and each slot's remaining readers, as a region may too.
  bool counts_inputs = false;
  std::vector<uint32_t> initially_ready;
  // In a block that may count, each value has one of these slots to itself.
  uint32_t first_slot = 0;
  uint32_t end_slot = 0;

  bool Owns(uint32_t slot) const { return slot - first_slot < end_slot - first_slot; }
};

struct PlanArgument {
  std::string name;
  DType dtype = DType::kInvalid;
  int slot = -1;  // Negative if nothing reads it.
};

struct PlanResult {
  std::string name;
  uint32_t slot = 0;
};

struct Plan {
  std::shared_ptr<const Device> device;
  std::vector<std::unique_ptr<Kernel>> kernels;
  // They take the first slots, and stay there between steps.
  std::vector<Tensor> constants;
  uint32_t num_slots = 0;
  uint32_t num_async_kernels = 0;

  std::vector<Block> blocks;  // The root is first.
  std::vector<Region> regions;
  bool always_shares_regions = false;
  std::vector<Instruction> instructions;
  std::vector<InstructionInfo> infos;
  std::vector<Operand> operands;
  std::vector<DType> operand_dtypes;
  std::vector<uint32_t> predecessor_counts;  // By instruction.
  std::vector<uint32_t> reader_counts;       // By slot.

  std::vector<PlanArgument> arguments;
  std::vector<PlanResult> results;
};

}  // namespace runnel
