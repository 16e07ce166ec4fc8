#pragma once

#include <vector>

#include "graph/check.h"
#include "graph/shapes/infer.h"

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

}  // namespace runnel
