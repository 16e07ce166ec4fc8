// Rearranges a convolution's constant filter, where it lies, into the layout that its kernel reads. The
// kernel would otherwise keep a packed copy beside it.
#include "compiler/fuse/fusions.h"
#include "kernels/dnn/matmul.h"

namespace runnel {
namespace {

constexpr int64_t kFewestElements = 16 << 10;

bool CanPack(const Tensor& filter) {
  return filter.dtype() == DType::kFloat && filter.rank() == 4 && filter.elements() >= kFewestElements &&
         filter.IsExclusive() && filter.dim(2) > 1 && CanPackInPlace(filter.dim(3));
}

}  // namespace

void PackFilters(Graph& graph) {
  const std::vector<std::vector<Use>> uses = FindUses(graph);
  for (Node* node : graph.nodes()) {
    if (node->op != "_RunnelConv2D" || node->attrs.Has("_is_packed")) continue;
    const Tensor* const constant = ConstantValue(node->inputs[1]);
    if (constant == nullptr || uses[node->inputs[1].node->id].size() != 1 || !CanPack(*constant)) continue;
    Tensor filter = *constant;
    PackInPlace(filter);
    node->attrs.Set("_is_packed", true);
  }
}

}  // namespace runnel
