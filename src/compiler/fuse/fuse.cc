#include "compiler/fuse/fuse.h"

#include "compiler/fuse/survey.h"

namespace runnel {
namespace {

// Patterns look for constant operands, which a loop reads through an Enter.
void BringConstantsIntoLoops(Graph& graph) {
  std::vector<Node*> copies(graph.size());
  for (Node* node : TopologicalOrder(graph)) {
    for (Endpoint& input : node->inputs) {
      if (input.node->id < std::ssize(copies) && copies[input.node->id] != nullptr)
        input.node = copies[input.node->id];
    }
    if (node->op != "Enter" || !node->attrs.Bool("is_constant") || ConstantValue(node->inputs[0]) == nullptr)
      continue;
    Node* copy = copies[node->id] = graph.AddConstant(node->name, *ConstantValue(node->inputs[0]));
    copy->device = node->device;
    copy->controls = {node};
  }
}

}  // namespace

void FuseKernels(Graph& graph, std::vector<PartialShape> argument_shapes) {
  BringConstantsIntoLoops(graph);
  Survey survey(graph, std::move(argument_shapes));
  survey.Recount();
  FuseAttention(survey);
  FuseGathers(survey);
  survey.Recount();
  FuseProducts(graph);
  survey.Recount();
  FuseRows(survey);
  Prune(graph);
  PackFilters(graph);
}

}  // namespace runnel
