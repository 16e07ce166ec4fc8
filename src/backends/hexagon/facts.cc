#include "backends/hexagon/facts.h"

#include "base/error.h"
#include "ops/all_ops.h"

namespace runnel {

GraphFacts::GraphFacts(Graph& graph, const std::vector<PartialShape>& arguments)
    : types(CheckGraph(graph, AllOps())) {
  // A kernel cannot count on what a variable declares.
  const ShapeInference inference(graph, AllOps(), {arguments, false});
  tensors.reserve(graph.size());
  for (const Node* node : graph.nodes()) tensors.push_back(inference.Of(*node));
}

const TensorFacts& GraphFacts::FactsOf(Endpoint value) const {
  static const TensorFacts nothing;
  const std::vector<TensorFacts>& outputs = tensors[value.node->id];
  return value.port < std::ssize(outputs) ? outputs[value.port] : nothing;
}

Shape GraphFacts::ShapeOf(Endpoint value) const {
  if (!FactsOf(value).shape.IsFullyKnown())
    throw Unimplemented("the shape that ", *value.node, " gives does not follow from those of the inputs");
  return FactsOf(value).shape.ToShape();
}

}  // namespace runnel
