#include "compiler/fuse/packing.h"

#include "compiler/fuse/fusions.h"
#include "kernels/dnn/matmul.h"
#include "ops/fused/layers/chain.h"
#include "tensor/constant_pool.h"

namespace runnel {
namespace {

constexpr int64_t kFewestElements = 16 << 10;

bool CanPack(const Tensor& filter) {
  return filter.dtype() == DType::kFloat && (filter.rank() == 2 || filter.rank() == 4) &&
         filter.elements() >= kFewestElements && filter.dim(filter.rank() - 2) > 1 &&
         CanPackInPlace(filter.shape().back());
}

std::span<Layer> LayersOf(const Node& node) {
  const std::shared_ptr<LayerChain> chain = LayerChain::Of(node.attrs);
  return chain != nullptr ? chain->layers : std::span<Layer>();
}

}  // namespace

void PackFilters(Graph& graph, absl::FunctionRef<Tensor(const Tensor& filter)> exchange) {
  const std::vector<std::vector<Use>> uses = FindUses(graph);
  for (Node* node : graph.nodes()) {
    for (Layer& layer : LayersOf(*node)) {
      if (layer.kind != Layer::Kind::kProduct || layer.is_packed || layer.is_transposed ||
          !CanPack(layer.weights))
        continue;
      Tensor packed = exchange(layer.weights);
      layer.is_packed = packed.has_value();
      if (layer.is_packed) layer.weights = std::move(packed);
    }
    if (node->op != "_RunnelConv2D" || node->attrs.Has("_is_packed")) continue;
    const Tensor* const filter = ConstantValue(node->inputs[1]);
    if (filter == nullptr || uses[node->inputs[1].node->id].size() != 1 || !CanPack(*filter)) continue;
    Tensor packed = exchange(*filter);
    if (!packed.has_value()) continue;
    node->inputs[1].node->attrs.Set("value", std::move(packed));
    node->attrs.Set("_is_packed", true);
  }
}

void PackFilters(Graph& graph) {
  PackFilters(graph, [](const Tensor& filter) {
    Tensor packed = filter.IsExclusive() ? filter : Tensor();
    if (packed.has_value()) PackInPlace(packed);
    return packed;
  });
}

void ShareConstants(Graph& graph) {
  for (Node* node : graph.nodes()) {
    if (const Tensor* value = ConstantValue({node, 0})) node->attrs.Set("value", ShareConstant(*value));
    for (Layer& layer : LayersOf(*node)) {
      if (layer.weights.has_value()) layer.weights = ShareConstant(std::move(layer.weights));
    }
  }
}

}  // namespace runnel
