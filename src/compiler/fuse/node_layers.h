#pragma once

#include <optional>
#include <vector>

#include "compiler/patch/editor.h"
#include "ops/fused/layers/chain.h"

namespace runnel {

// A node as a layer. The layer's residual and operands number the node's own inputs.
struct NodeLayer {
  Layer layer;
  // The inputs by which it could read a layer before it. For a map, each is still among the operands.
  std::vector<int> main_inputs;
};

// Empty unless the node's weights are constant, and enough is known of its shapes that only the sizes of the
// leading axes can differ from step to step.
std::optional<NodeLayer> LayerOf(const Editor& editor, Node& node);

// If this map is a batch norm spelt out, an activation that one loop computes, or both, it becomes an affine
// layer, whose work is done in registers.
void SimplifyMap(Layer& map, const Node& node);

}  // namespace runnel
