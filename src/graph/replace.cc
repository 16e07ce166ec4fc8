#include "graph/replace.h"

#include "base/error.h"

namespace runnel {

void ReplaceNodes(Graph& graph, const std::map<const Node*, NodeReplacement>& replacements) {
  const auto replacement_of = [&](const Node* node) {
    const auto found = replacements.find(node);
    return found != replacements.end() ? &found->second : nullptr;
  };
  for (Node* node : graph.nodes()) {
    for (Endpoint& input : node->inputs) {
      const NodeReplacement* replacement = replacement_of(input.node);
      if (replacement == nullptr) continue;
      Require(input.port < std::ssize(replacement->outputs), *node, " reads output ", input.port, " of ",
              *input.node, ", which has only ", replacement->outputs.size());
      input = replacement->outputs[input.port];
    }
    for (Node*& control : node->controls) {
      if (const NodeReplacement* replacement = replacement_of(control)) control = replacement->done;
    }
  }
  // A target runs whole, as it would if it were not replaced.
  for (size_t index = 0, count = graph.targets.size(); index < count; ++index) {
    const NodeReplacement* replacement = replacement_of(graph.targets[index]);
    if (replacement == nullptr) continue;
    graph.targets[index] = replacement->done;
    for (const Endpoint output : replacement->outputs) graph.targets.push_back(output.node);
  }
  Prune(graph);
}

}  // namespace runnel
