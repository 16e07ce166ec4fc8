#pragma once

#include "graph/graph.h"

namespace runnel {

// Joins groups of nodes into ops that only Runnel has, as docs/internals/fusion.md describes, and prunes. The
// graph has been checked. The shapes, by index, are those that the caller checks its arguments against.
void FuseKernels(Graph& graph, std::vector<PartialShape> argument_shapes = {});

}  // namespace runnel
