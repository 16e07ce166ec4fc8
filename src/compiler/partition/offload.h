#pragma once

#include <string>
#include <vector>

#include "compiler/partition/destination.h"
#include "graph/graph.h"
#include "runtime/device.h"

namespace runnel {

struct NodePlacement {
  std::string node;
  std::string op;
  bool has_moved = false;
  // For a node that does work of its own, and stays.
  std::string why_not;
};

// Of the nodes that a lowered graph places on `device`, which is `first` or a sibling, replaces the largest
// parts that its destination can run with `_RunnelOffloaded` nodes, and puts the parts in its session.
// Returns what became of each node.
std::vector<NodePlacement> Offload(Graph& graph, const std::vector<PartialShape>& arguments,
                                   const Device& first, const Device& device);

}  // namespace runnel
