#include "graph/straight.h"

#include <algorithm>

#include "graph/lower.h"

namespace runnel {
namespace {

bool MayRepeatWork(const Node& node) {
  const auto is_function = [](const Attrs::Entry& attr) {
    return std::holds_alternative<FunctionAttr>(attr.second);
  };
  return IsOp(node, "NextIteration") || RunsFunctions(node) ||
         std::ranges::any_of(node.attrs.entries(), is_function);
}

// By the names that TensorFlow's ops give such inputs.
bool HoldsSizes(const ArgSpec& input) {
  constexpr std::string_view kWords[] = {"shape", "size",  "dims",     "multiples", "limit",
                                         "num",   "depth", "paddings", "length"};
  return std::ranges::any_of(
      kWords, [&](std::string_view word) { return input.name.find(word) != std::string::npos; });
}

}  // namespace

bool IsStraight(const Graph& graph, const SignatureSource& ops) {
  std::vector<const Node*> unvisited;
  for (const Node* node : graph.nodes()) {
    const Signature* signature = ops.FindSignature(node->op);
    if (signature == nullptr || MayRepeatWork(*node)) return false;
    for (size_t index = 0; index < std::min(signature->inputs.size(), node->inputs.size()); ++index) {
      if (HoldsSizes(signature->inputs[index])) unvisited.push_back(node->inputs[index].node);
    }
  }
  for (std::vector<bool> is_seen(graph.size()); !unvisited.empty();) {
    const Node& node = *unvisited.back();
    unvisited.pop_back();
    if (node.op == "_Arg") return false;
    if (is_seen[node.id] || ops.TraitsOf(node.op).reads_shape) continue;
    is_seen[node.id] = true;
    for (const Endpoint& input : node.inputs) unvisited.push_back(input.node);
  }
  return true;
}

}  // namespace runnel
