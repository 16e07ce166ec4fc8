#include <algorithm>

#include "runtime/draft.h"

namespace runnel {

std::vector<std::vector<Region>> FindRegions(const Draft& draft, const std::vector<Block>& blocks) {
  std::vector<std::vector<Region>> regions(blocks.size());
  std::vector<bool> block_has_effects(blocks.size());
  // By instruction: the most kernels and loops on a path to it within its run, itself included, and that run.
  std::vector<uint32_t> depths(draft.instructions.size());
  std::vector<uint32_t> runs(draft.instructions.size());
  uint32_t run = 0;
  // Children come after their parents, which need to know about them.
  for (size_t block = blocks.size(); block-- > 0;) {
    const std::vector<int>& instructions = draft.blocks[block].instructions;
    block_has_effects[block] = blocks[block].counts_inputs;
    const auto has_effects = [&](const DraftInstruction& instruction) {
      return instruction.code.opcode == Opcode::kLoop ? bool{block_has_effects[instruction.code.argument]}
                                                      : instruction.has_effects;
    };
    for (uint32_t at = 0; at < instructions.size(); ++at) {
      const uint32_t first = at;
      uint32_t kernels = 0;
      uint32_t deepest = 0;
      for (++run; at < instructions.size() && !has_effects(draft.instructions[instructions[at]]); ++at) {
        const DraftInstruction& instruction = draft.instructions[instructions[at]];
        uint32_t depth = 0;
        for (const int earlier : Predecessors(draft, instruction)) {
          if (runs[earlier] == run) depth = std::max(depth, depths[earlier]);
        }
        const uint32_t works =
            instruction.code.opcode == Opcode::kKernel || instruction.code.opcode == Opcode::kLoop ? 1 : 0;
        kernels += works;
        depths[instructions[at]] = depth + works;
        runs[instructions[at]] = run;
        deepest = std::max(deepest, depth + works);
      }
      if (deepest < kernels) regions[block].push_back({first, at});
      if (at < instructions.size()) block_has_effects[block] = true;
    }
  }
  return regions;
}

}  // namespace runnel
