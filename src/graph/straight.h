#pragma once

#include "graph/graph.h"
#include "graph/signature.h"

namespace runnel {

// Whether a step of the lowered graph should take a time that follows from the sizes of its feeds: it has no
// loop, calls no function, and takes no size from a fed value.
bool IsStraight(const Graph& graph, const SignatureSource& ops);

}  // namespace runnel
