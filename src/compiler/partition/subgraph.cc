#include "compiler/partition/subgraph.h"

#include <algorithm>
#include <map>
#include <set>

namespace runnel {

Piece::Piece(std::span<Node* const> originals, const OffloadSurvey& survey) {
  std::map<const Node*, Node*> copies;
  std::map<std::pair<int, int>, Endpoint> outside;
  const auto port_attrs = [&](Endpoint value, int64_t index) {
    return Attrs{{"T", survey.facts.TypeOf(value)}, {"index", index}};
  };
  const auto copy_of = [&](Endpoint value) {
    if (const auto found = copies.find(value.node); found != copies.end())
      return Endpoint{found->second, value.port};
    Endpoint& copy = outside[{value.node->id, value.port}];
    if (copy.node != nullptr) return copy;
    if (const Tensor* constant = ConstantValue(value))
      return copy = {graph.AddConstant(value.node->name, *constant), 0};
    arguments.push_back(graph.Add(value.node->name, "_Arg", {}, port_attrs(value, std::ssize(inputs))));
    inputs.push_back(value);
    return copy = {arguments.back(), 0};
  };
  for (const Node* node : originals) {
    std::vector<Endpoint> operands(node->inputs.size());
    std::ranges::transform(node->inputs, operands.begin(), copy_of);
    copies[node] = nodes.emplace_back(graph.Add(node->name, node->op, std::move(operands), node->attrs));
  }
  for (Node* node : originals) {
    std::set<int> ports;
    for (const Use use : survey.uses[node->id]) {
      if (use.input != Use::kControl && !copies.contains(use.consumer))
        ports.insert(use.consumer->inputs[use.input].port);
    }
    for (const int port : ports) {
      const Attrs attrs = port_attrs({node, port}, std::ssize(outputs));
      results.push_back({copies[node], port});
      graph.targets.push_back(graph.Add(node->name, "_Retval", {results.back()}, attrs));
      outputs.push_back({node, port});
    }
    // Something waits for it, and so is to hear of its failure.
    const auto is_control = [](Use use) { return use.input == Use::kControl; };
    if (std::ranges::any_of(survey.uses[node->id], is_control)) graph.targets.push_back(copies[node]);
  }
}

}  // namespace runnel
