#include <algorithm>

#include "cuda/plan/passes.h"

namespace runnel::cuda {
namespace {

void DropDeadCode(Map& map, const std::vector<bool>& is_needed) {
  std::vector<bool> is_live(map.code.size());
  for (size_t index = map.code.size(); index-- > 0;) {
    const Instruction& instruction = map.code[index];
    if (instruction.op == Op::kStore) is_live[index] = is_needed[instruction.view.buffer];
    if (!is_live[index]) continue;
    for (const int operand : instruction.operands) is_live[operand] = true;
  }
  std::vector<int> numbers(map.code.size());
  std::vector<Instruction> code;
  for (size_t index = 0; index < map.code.size(); ++index) {
    if (!is_live[index]) continue;
    numbers[index] = static_cast<int>(code.size());
    for (int& operand : code.emplace_back(std::move(map.code[index])).operands) operand = numbers[operand];
  }
  map.code = std::move(code);
  if (!map.Reduces()) map.row_length = 1;
}

}  // namespace

void Prune(Net& net) {
  std::vector<bool> is_needed(net.buffers.size());
  for (const int output : net.outputs) is_needed[output] = true;
  std::vector<Step> kept;
  for (auto step = net.steps.rbegin(); step != net.steps.rend(); ++step) {
    if (std::ranges::none_of(WritesOf(step->work), [&](int buffer) { return is_needed[buffer]; })) continue;
    if (auto* map = std::get_if<Map>(&step->work)) DropDeadCode(*map, is_needed);
    for (const int buffer : ReadsOf(step->work)) is_needed[buffer] = true;
    kept.push_back(std::move(*step));
  }
  std::reverse(kept.begin(), kept.end());
  net.steps = std::move(kept);
}

std::vector<bool> FindFixedBuffers(const Net& net) {
  std::vector<bool> is_fixed(net.buffers.size(), true);
  for (const int input : net.inputs) is_fixed[input] = false;
  for (const Step& step : net.steps) {
    if (std::ranges::all_of(ReadsOf(step.work), [&](int buffer) { return is_fixed[buffer]; })) continue;
    for (const int buffer : WritesOf(step.work)) is_fixed[buffer] = false;
  }
  return is_fixed;
}

Traffic::Traffic(const Net& net) : writers(net.buffers.size()), readers(net.buffers.size()) {
  for (int index = 0; index < std::ssize(net.steps); ++index) {
    for (const int buffer : ReadsOf(net.steps[index].work)) readers[buffer].push_back(index);
    for (const int buffer : WritesOf(net.steps[index].work)) writers[buffer].push_back(index);
  }
  for (const int output : net.outputs) readers[output].push_back(kCaller);
}

std::optional<int> Traffic::SoleSource(const Net& net, const View& view, int reader) const {
  if (!net.IsWhole(view) || writers[view.buffer].size() != 1 || readers[view.buffer] != std::vector{reader})
    return std::nullopt;
  return writers[view.buffer][0];
}

void Optimize(Net& net, const PlanOptions& options) {
  Prune(net);
  if (options.fuses_attention) FuseAttention(net, options.precision);
  FoldEpilogues(net);
  JoinProducts(net);
  MergeMaps(net);
  if (options.precision == Precision::kHalf) UseHalf(net);
}

}  // namespace runnel::cuda
