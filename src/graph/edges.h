#pragma once

#include "graph/graph.h"

namespace runnel {

// An edge is an Endpoint. A control edge has this port.
inline constexpr int kControlPort = -1;

template <class Visit>
void ForEachEdge(const Node& node, const Visit& visit) {
  for (const Endpoint input : node.inputs) visit(input);
  for (Node* control : node.controls) visit(Endpoint{control, kControlPort});
}

// The roots and all that they wait for, nearest first. It marks them in `seen`, by id, and stops at a mark.
inline std::vector<Node*> FindAncestors(const std::vector<Node*>& roots, std::vector<bool>& seen) {
  std::vector<Node*> found;
  const auto reach = [&](Endpoint edge) {
    if (!seen[edge.node->id]) found.push_back(edge.node);
    seen[edge.node->id] = true;
  };
  for (Node* root : roots) reach({root});
  for (size_t index = 0; index < found.size(); ++index) ForEachEdge(*found[index], reach);
  return found;
}

}  // namespace runnel
