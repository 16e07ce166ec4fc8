#include "compiler/partition/subgraph.h"

#include <absl/container/flat_hash_map.h>

#include <map>
#include <set>

#include "base/text.h"

namespace runnel {

Cutter::Cutter(const Graph& whole, std::vector<NodeTypes> types)
    : whole_(whole), types_(std::move(types)), uses_(FindUses(whole)), target_positions_(whole.size(), -1) {
  for (int position = std::ssize(whole.targets); position-- > 0;)
    target_positions_[whole.targets[position]->id] = position;
}

Subgraph Cutter::Cut(std::span<Node* const> nodes) const {
  Subgraph subgraph;
  Graph& graph = subgraph.graph;
  graph.library = whole_.library;
  const auto number = [](Node* port, std::vector<Endpoint>& list, Endpoint original) {
    port->attrs.Set("index", std::ssize(list));
    list.push_back(original);
    return port;
  };
  absl::flat_hash_map<const Node*, Node*> copies;
  copies.reserve(nodes.size());
  // The targets keep their order, which decides the order of execution.
  std::map<int, Node*> targets;
  for (Node* node : nodes) {
    Node* copy = copies[node] = graph.Add(node->name, node->op, node->inputs, node->attrs);
    copy->device = node->device;
    if (node->op == "_Arg") number(copy, subgraph.inputs, {node});
    if (node->op == "_Retval") number(copy, subgraph.outputs, {node});
    if (IsTarget(*node)) targets[target_positions_[node->id]] = copy;
  }
  for (const auto& target : targets) graph.targets.push_back(target.second);

  std::map<std::pair<int, int>, Node*> entered;
  const auto enter = [&](Endpoint value) -> Endpoint {
    if (const auto inside = copies.find(value.node); inside != copies.end())
      return {inside->second, value.port};
    Node*& source = entered[{value.node->id, value.port}];
    if (source != nullptr) return {source};
    if (const Tensor* constant = ConstantValue(value)) {
      subgraph.controls.insert(subgraph.controls.end(), value.node->controls.begin(),
                               value.node->controls.end());
      return {source = graph.AddConstant(value.node->name, *constant)};
    }
    return {source = number(graph.Add(Cat(value.node->name, ":", subgraph.inputs.size()), "_Arg", {},
                                      {{"T", TypeOf(value)}}),
                            subgraph.inputs, value)};
  };
  for (int id = 0; Node * node : nodes) {
    Node* copy = graph.node(id++);
    for (Endpoint& input : copy->inputs) input = enter(input);
    for (Node* control : node->controls) {
      const auto inside = copies.find(control);
      inside != copies.end() ? copy->controls.push_back(inside->second)
                             : subgraph.controls.push_back(control);
    }
    std::set<int> leaving;
    for (const Use use : UsesOf(*node)) {
      if (copies.contains(use.consumer)) continue;
      leaving.insert(use.input == Use::kControl ? Use::kControl : use.consumer->inputs[use.input].port);
    }
    if (leaving.erase(Use::kControl) > 0) graph.targets.push_back(copy);
    for (const int port : leaving) {
      Node* result = graph.Add(Cat("output_", subgraph.outputs.size()), "_Retval", {{copy, port}},
                               {{"T", TypeOf({node, port})}});
      graph.targets.push_back(number(result, subgraph.outputs, {node, port}));
    }
  }
  // A constant may wait for a node of the subgraph, which must not wait for itself.
  std::set<const Node*> seen;
  std::erase_if(subgraph.controls,
                [&](const Node* node) { return copies.contains(node) || !seen.insert(node).second; });
  return subgraph;
}

}  // namespace runnel
