// What a machine says of a step that waits, or that has run out of memory.
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <map>

#include "runtime/machine.h"

namespace runnel {
namespace {

constexpr size_t kMostListed = 5;

struct MachineDirectory {
  std::mutex mutex;
  absl::flat_hash_set<Machine*> machines;
};

MachineDirectory& MachinesThatMayWait() {
  static auto* const directory = new MachineDirectory;
  return *directory;
}

}  // namespace

void Machine::SetListed(bool is_listed) {
  MachineDirectory& directory = MachinesThatMayWait();
  const std::lock_guard lock(directory.mutex);
  is_listed ? void(directory.machines.insert(this)) : void(directory.machines.erase(this));
}

std::optional<WaitingStep> Machine::DescribeWait(std::chrono::duration<double> least) {
  const std::lock_guard lock(mutex_);
  if (!is_parked_) return std::nullopt;
  WaitingStep step{step_->id, std::chrono::steady_clock::now() - parked_at_};
  if (step.time < least) return std::nullopt;
  size_t count = 0;
  for (const InstructionInfo* info : awaited_) {
    if (info == nullptr || ++count > kMostListed) continue;
    step.nodes += Cat(count > 1 ? ", " : "", "node '", info->node, "' (op ", info->op, ")",
                      info->sender.empty() ? "" : " from ", info->sender);
  }
  if (count > kMostListed) step.nodes += Cat(" and ", count - kMostListed, " more");
  return step;
}

std::vector<WaitingStep> ListWaitingSteps(std::chrono::duration<double> least) {
  std::vector<WaitingStep> steps;
  MachineDirectory& directory = MachinesThatMayWait();
  const std::lock_guard lock(directory.mutex);
  for (Machine* machine : directory.machines) {
    if (std::optional<WaitingStep> step = machine->DescribeWait(least)) steps.push_back(std::move(*step));
  }
  std::ranges::sort(steps, std::greater(), &WaitingStep::time);
  return steps;
}

std::string Machine::DescribeLargestTensors() const {
  // Tensors may share their elements, which then count for the first node that gave them.
  std::map<const void*, std::pair<const Tensor*, const InstructionInfo*>> held;
  for (size_t index = 0; index < plan_.instructions.size(); ++index) {
    const Instruction& instruction = plan_.instructions[index];
    for (uint32_t output = 0; output < instruction.num_outputs; ++output) {
      const Tensor& value =
          slots_[plan_.operands[instruction.first_operand + instruction.num_reads() + output].slot];
      if (value.has_value() && !value.is_inline()) held.try_emplace(value.raw(), &value, &plan_.infos[index]);
    }
  }
  std::vector<std::pair<const Tensor*, const InstructionInfo*>> largest;
  largest.reserve(held.size());
  for (const auto& entry : held) largest.push_back(entry.second);
  std::ranges::stable_sort(largest, std::greater(),
                           [](const auto& entry) { return entry.first->byte_size(); });
  largest.resize(std::min(largest.size(), kMostListed));
  std::string text = largest.empty() ? "" : "\nThe step's largest tensors:\n";
  for (const auto& [value, info] : largest)
    text += Cat("  ", value->byte_size(), " bytes, ", *value, ", from node '", info->node, "'\n");
  return text;
}

}  // namespace runnel
