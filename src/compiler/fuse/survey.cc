#include "compiler/fuse/survey.h"

#include <algorithm>

#include "ops/all_ops.h"

namespace runnel {

Survey::Survey(Graph& graph, std::vector<PartialShape> argument_shapes)
    : graph_(graph),
      inferred_nodes_(graph.size()),
      shapes_(graph, AllOps(), {std::move(argument_shapes), false}) {}

void Survey::Recount() {
  is_target_.assign(graph_.size(), false);
  for (const Node* target : graph_.targets) is_target_[target->id] = true;
  std::vector<bool> is_needed = is_target_;
  for (std::vector<Node*> unvisited = graph_.targets; !unvisited.empty();) {
    const Node* node = unvisited.back();
    unvisited.pop_back();
    const auto need = [&](Node* source) {
      if (!is_needed[source->id]) unvisited.push_back(source);
      is_needed[source->id] = true;
    };
    for (const Endpoint input : node->inputs) need(input.node);
    std::ranges::for_each(node->controls, need);
  }
  for (Node* node : graph_.nodes()) {
    if (!is_needed[node->id]) *node = {.id = node->id, .op = "NoOp"};
  }
  uses_ = FindUses(graph_);
}

std::optional<int> Survey::Rank(Endpoint value) const {
  if (const Tensor* constant = ConstantValue(value)) return constant->rank();
  if (value.node->id >= inferred_nodes_ || !shapes_.Of(value).shape.known_rank) return std::nullopt;
  return static_cast<int>(shapes_.Of(value).shape.dims.size());
}

Node* Survey::Producer(const Node& reader, int input, std::initializer_list<std::string_view> ops,
                       size_t uses) const {
  Node* node = reader.inputs[input].node;
  const bool fits = IsOneOf(node->op, ops) && node->device == reader.device && Uses(*node).size() == uses &&
                    !IsTarget(*node);
  return fits ? node : nullptr;
}

std::optional<int64_t> ConstantInt(Endpoint value) {
  const Tensor* tensor = ConstantValue(value);
  if (tensor == nullptr || tensor->elements() != 1 || tensor->rank() > 1 ||
      (tensor->dtype() != DType::kInt32 && tensor->dtype() != DType::kInt64)) {
    return std::nullopt;
  }
  return tensor->ToInt();
}

void Fuse(Node& root, std::span<Node* const> parts, std::string op, std::vector<Endpoint> inputs,
          Attrs attrs) {
  std::vector<Node*> controls;
  const auto take_waits = [&](const Node& node) {
    controls.insert(controls.end(), node.controls.begin(), node.controls.end());
    for (const Endpoint input : node.inputs) {
      if (input.node->op == "Const")
        controls.insert(controls.end(), input.node->controls.begin(), input.node->controls.end());
    }
  };
  take_waits(root);
  for (const Node* part : parts) take_waits(*part);
  std::ranges::sort(controls, {}, &Node::id);
  controls.erase(std::unique(controls.begin(), controls.end()), controls.end());
  root = {root.id,          root.name,         std::move(op),      root.device,
          std::move(attrs), std::move(inputs), std::move(controls)};
}

}  // namespace runnel
