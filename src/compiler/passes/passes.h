#pragma once

#include "compiler/passes/optimizer.h"
#include "compiler/patch/patch.h"

namespace runnel {

struct PassOptions {
  const OptimizeOptions& run;
  // It may change rounding in ways that matter, the sign of a zero, and where NaN and infinities arise.
  bool is_aggressive;
};

// docs/guides/optimizer.md lists what each does.
void PruneModel(Editor& editor, const PassOptions& options);
void OptimizeFunctions(Editor& editor, const PassOptions& options);
void MergeCommonSubgraphs(Editor& editor, const PassOptions& options);
void StripDebugging(Editor& editor, const PassOptions& options);
void FoldConstants(Editor& editor, const PassOptions& options);
void SimplifyShapes(Editor& editor, const PassOptions& options);
void SimplifyArithmetic(Editor& editor, const PassOptions& options);
void ConvertLayout(Editor& editor, const PassOptions& options);
void Remap(Editor& editor, const PassOptions& options);
void OptimizeLoops(Editor& editor, const PassOptions& options);
void TrimDependencies(Editor& editor, const PassOptions& options);
void SaveMemory(Editor& editor, const PassOptions& options);
void Parallelize(Editor& editor, const PassOptions& options);

// Parts of those passes. Each says whether it patched the node.
bool DropNeutralOp(Editor& editor, Node& node, bool is_aggressive);
bool FoldScaleIntoWeights(Editor& editor, Node& node);
void RemoveDeadBranches(Editor& editor);
void HoistInvariants(Editor& editor, bool is_aggressive);

}  // namespace runnel
