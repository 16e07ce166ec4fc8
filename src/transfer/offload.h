#pragma once

#include <string>
#include <vector>

#include "exec/device.h"
#include "graph/graph.h"
#include "transfer/destinations/destination.h"

namespace runnel {

struct NodePlacement {
  std::string node;
  std::string op;
  bool has_moved = false;
  // For a node that does work of its own, and stays.
  std::string why_not;
};

// Replaces the largest parts of a lowered graph that the destination can run with `_RunnelOffloaded` nodes,
// and puts them in `host`'s session. Returns what became of each node.
std::vector<NodePlacement> Offload(Graph& graph, const std::vector<PartialShape>& arguments,
                                   const std::shared_ptr<const Destination>& destination, const Device& host);

}  // namespace runnel
