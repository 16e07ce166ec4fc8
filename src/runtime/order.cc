// Reorders a plan's pure instructions to lower peak memory: the last reader of a shared tensor runs as soon
// as it is ready, so that the tensor is freed.
#include <algorithm>

#include "runtime/draft.h"

namespace runnel {
namespace {

class Ordering {
 public:
  explicit Ordering(Draft& draft)
      : draft_(draft),
        readers_(draft.values.size()),
        readers_left_(draft.values.size()),
        successors_(draft.instructions.size()),
        waits_(draft.instructions.size()),
        is_placed_(draft.instructions.size()) {
    for (int id = 0; id < std::ssize(draft.instructions); ++id) {
      const std::vector<int> predecessors = Predecessors(draft, draft.instructions[id]);
      waits_[id] = static_cast<int>(predecessors.size());
      for (const int earlier : predecessors) successors_[earlier].push_back(id);
      for (const int value : draft.instructions[id].inputs) {
        if (!IsWorthFreeing(value, id) || (!readers_[value].empty() && readers_[value].back() == id))
          continue;
        readers_[value].push_back(id);
        ++readers_left_[value];
      }
    }
  }

  void Reorder(DraftBlock& block) {
    std::vector<int> order;
    order.reserve(block.instructions.size());
    for (const int next : block.instructions) {
      for (std::vector<int> urgent{next}; !urgent.empty();) {
        const int id = urgent.back();
        urgent.pop_back();
        if (is_placed_[id]) continue;
        order.push_back(id);
        Place(id, urgent);
      }
    }
    block.instructions = std::move(order);
  }

 private:
  bool IsWorthFreeing(int value, int reader) const {
    const DraftValue& facts = draft_.values[value];
    return facts.producer != kNone &&
           facts.block == static_cast<int>(draft_.instructions[reader].info.block) &&
           (facts.dtype == DType::kFloat || facts.dtype == DType::kDouble || facts.dtype == DType::kHalf ||
            facts.dtype == DType::kBFloat16);
  }

  bool IsUrgent(int id) const {
    const DraftInstruction& instruction = draft_.instructions[id];
    if (!instruction.may_run_early || waits_[id] > 0) return false;
    if (instruction.op.reads_shape) return true;
    // A tensor's only reader stays where the depth-first order put it, which keeps values short-lived.
    const auto frees = [&](int value) { return readers_left_[value] == 1 && readers_[value].size() > 1; };
    return std::ranges::any_of(instruction.inputs, frees) && !instruction.op.expands;
  }

  void Place(int id, std::vector<int>& urgent) {
    is_placed_[id] = true;
    std::vector<int> inputs = draft_.instructions[id].inputs;
    std::ranges::sort(inputs);
    inputs.erase(std::unique(inputs.begin(), inputs.end()), inputs.end());
    std::vector<int> candidates;
    for (const int value : inputs) {
      if (!IsWorthFreeing(value, id) || --readers_left_[value] != 1) continue;
      candidates.push_back(
          *std::ranges::find_if(readers_[value], [&](int reader) { return !is_placed_[reader]; }));
    }
    for (const int later : successors_[id]) {
      if (--waits_[later] == 0) candidates.push_back(later);
    }
    std::ranges::copy_if(candidates, std::back_inserter(urgent), [&](int other) { return IsUrgent(other); });
  }

  Draft& draft_;
  std::vector<std::vector<int>> readers_;  // By value.
  std::vector<int> readers_left_;
  std::vector<std::vector<int>> successors_;  // By instruction.
  std::vector<int> waits_;
  std::vector<bool> is_placed_;
};

}  // namespace

std::vector<int> Predecessors(const Draft& draft, const DraftInstruction& instruction) {
  std::vector<int> predecessors = instruction.after;
  for (const auto* reads : {&instruction.inputs, &instruction.conditions, &instruction.held}) {
    for (const int value : *reads) {
      const DraftValue& facts = draft.values[value];
      if (facts.producer != kNone && facts.block == static_cast<int>(instruction.info.block)) {
        predecessors.push_back(facts.producer);
      }
    }
  }
  std::ranges::sort(predecessors);
  predecessors.erase(std::unique(predecessors.begin(), predecessors.end()), predecessors.end());
  return predecessors;
}

void FreeTensorsEarly(Draft& draft) {
  Ordering ordering(draft);
  for (DraftBlock& block : draft.blocks) ordering.Reorder(block);
}

}  // namespace runnel
