#pragma once

#include <map>
#include <vector>

#include "graph/graph.h"

namespace runnel {

// What stands for a node that was inlined, lowered or offloaded.
struct NodeReplacement {
  // By the old node's ports.
  std::vector<Endpoint> outputs;
  // Whatever waited for the old node waits for this one.
  Node* done;
};

// Moves the data edges, control edges and targets of each replaced node to its replacement, and prunes.
void ReplaceNodes(Graph& graph, const std::map<const Node*, NodeReplacement>& replacements);

}  // namespace runnel
