#pragma once

// The planner turns a lowered graph into instructions, deciding all that can be decided before a step.
// Identity ops and constants become no instruction at all. A malformed node is an error that names it.

#include "graph/graph.h"
#include "runtime/draft.h"
#include "runtime/registry.h"

namespace runnel {

// Checks a graph, makes its kernels, and turns its nodes into instructions.
Draft DraftPlan(Graph graph, const OpRegistry& ops, std::shared_ptr<const Device> device,
                FunctionRuntime* functions, bool shows_free_nodes);

}  // namespace runnel
