#pragma once

// The one place where graphs are cut: for the tasks of a step, for the devices of a function, and for the
// parts that an accelerator takes. No edge is lost. Each one is copied, or is listed as crossing the cut.

#include <span>
#include <vector>

#include "graph/check.h"
#include "graph/graph.h"

namespace runnel {

// A copy of some nodes of a whole graph, as a graph of its own. The lists point into the whole graph.
struct Subgraph {
  Graph graph;
  // What each _Arg and each _Retval of `graph` stands for, by index: a tensor that crosses the cut, or else
  // one of the whole graph's own _Arg or _Retval nodes. A constant is copied in, and is no input.
  std::vector<Endpoint> inputs;
  std::vector<Endpoint> outputs;
  // The nodes outside that must run before the subgraph does.
  std::vector<Node*> controls;
};

class Cutter {
 public:
  // `types`, by node id, are needed only if tensors will cross a cut. Nodes added later cannot be cut out.
  explicit Cutter(const Graph& whole, std::vector<NodeTypes> types = {});

  // Takes time in proportion to the edges of `nodes`. One that is a target, or that a node outside waits
  // for, is a target of the subgraph.
  Subgraph Cut(std::span<Node* const> nodes) const;

  const std::vector<Use>& UsesOf(const Node& node) const { return uses_[node.id]; }
  bool IsTarget(const Node& node) const { return target_positions_[node.id] >= 0; }
  const std::vector<PortType>& OutputsOf(const Node& node) const { return types_.at(node.id).outputs; }
  DType TypeOf(Endpoint value) const { return OutputsOf(*value.node)[value.port].dtype; }

 private:
  const Graph& whole_;
  const std::vector<NodeTypes> types_;
  const std::vector<std::vector<Use>> uses_;
  // By node id: where it is among the targets, or -1.
  std::vector<int> target_positions_;
};

}  // namespace runnel
