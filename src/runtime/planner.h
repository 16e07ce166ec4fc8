#pragma once

#include "graph/graph.h"
#include "runtime/draft.h"
#include "runtime/registry.h"

namespace runnel {

// Checks a graph, makes its kernels, and turns its nodes into instructions.
Draft DraftPlan(Graph graph, const OpRegistry& ops, std::shared_ptr<const Device> device,
                FunctionRuntime* functions, bool shows_free_nodes);

}  // namespace runnel
