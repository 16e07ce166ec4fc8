#pragma once

#include "cuda/engine.h"

namespace runnel::cuda {

struct PlanOptions {
  Precision precision = Precision::kFloat;
  bool fuses_attention = false;
};

// Runs the passes below. Steps that read only weights may appear; they need to run just once.
void Optimize(Net& net, const PlanOptions& options);

// Drops the steps, stores and instructions that no output needs.
void Prune(Net& net);
// Moves a bias, a residual and an activation into the product or convolution before them.
void FoldEpilogues(Net& net);
// Where the tensors are half, or will be.
void FuseAttention(Net& net, Precision precision);
// Makes one wide product of those that multiply the same matrix by weights, as for queries, keys and values.
void JoinProducts(Net& net);
// Makes one kernel of maps that run over the same points.
void MergeMaps(Net& net);
// Stores as half all that steps other than maps read and write.
void UseHalf(Net& net);

// By buffer: whether it follows from the weights alone.
std::vector<bool> FindFixedBuffers(const Net& net);

// By buffer: the steps that write it, and those that read it. An output is also read by `kCaller`.
struct Traffic {
  static constexpr int kCaller = -1;
  explicit Traffic(const Net& net);

  // The step that writes all that `view` shows, and nothing else, for `reader` alone.
  std::optional<int> SoleSource(const Net& net, const View& view, int reader) const;

  std::vector<std::vector<int>> writers;
  std::vector<std::vector<int>> readers;
};

}  // namespace runnel::cuda
