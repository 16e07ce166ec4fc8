#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/gti.h"
#include "graph/check.h"
#include "shapes/infer.h"

namespace runnel {

// The dtypes and shapes of a checked graph's tensors.
struct GraphFacts {
  GraphFacts(Graph& graph, const std::vector<PartialShape>& arguments);

  DType TypeOf(Endpoint value) const { return types[value.node->id].outputs[value.port].dtype; }
  const TensorFacts& FactsOf(Endpoint value) const;
  // Throws UNIMPLEMENTED if only a step can tell.
  Shape ShapeOf(Endpoint value) const;

  std::vector<NodeTypes> types;
  std::vector<std::vector<TensorFacts>> tensors;
};

struct NamedEndpoint {
  std::string name;
  Endpoint value;
};

bool HasLowering(std::string_view op);

// `nodes` has producers first, and reads only `inputs`, constants and itself. What the tables cannot hold
// becomes extra nodes or constants, or else throws an Error that names the node.
Tables LowerToTables(std::span<Node* const> nodes, const std::vector<NamedEndpoint>& inputs,
                     const std::vector<NamedEndpoint>& outputs, const GraphFacts& facts);

}  // namespace runnel
