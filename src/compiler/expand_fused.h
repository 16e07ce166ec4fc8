#pragma once

#include "graph/graph.h"

namespace runnel {

// Turns the fused ops of TensorFlow's own optimiser (_FusedMatMul, _MklSwish and the like) into plain
// ops. Throws an Error that names the node: UNIMPLEMENTED for a step that it does not know.
void ExpandFusedOps(Graph& graph);

}  // namespace runnel
