#pragma once

#include <string>

#include "graph/spec.h"

namespace runnel {

// The graph in Graphviz's language: a box for each node, and dashes for control edges.
std::string ToDot(const GraphSpec& graph);

}  // namespace runnel
