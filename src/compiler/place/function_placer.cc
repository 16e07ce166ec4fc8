#include "compiler/place/function_placer.h"

#include <algorithm>

#include "graph/device_name.h"

namespace runnel {
namespace {

// Nodes that pass a packed handle on, or that are placed on its COMPOSITE device, are copied for each member.
class Unpacker {
 public:
  Unpacker(Graph& graph, const FunctionPlanOptions& options)
      : graph_(graph), options_(options), copies_(graph.size()) {}

  std::vector<Component::Argument> Run() && {
    for (Node* node : TopologicalOrder(graph_)) node->op == "_Arg" ? VisitArgument(*node) : Visit(*node);
    for (Node* target : std::exchange(graph_.targets, {})) Append(target, graph_.targets);
    Prune(graph_);
    return std::move(arguments_);
  }

 private:
  Node* Copy(const Node& node, const std::string& device) {
    Node* copy = copies_[node.id].emplace_back(graph_.Add(node.name, node.op, node.inputs, node.attrs));
    copy->device = device;
    copy->controls = node.controls;
    return copy;
  }

  void VisitArgument(Node& node) {
    const int index = node.attrs.Int("index");
    const std::vector<ArgumentPlace>& members = options_.arguments.at(index);
    for (int member = 0; member < std::ssize(members); ++member) {
      Node* argument = members.size() == 1 ? &node : Copy(node, "");
      argument->device = members[member].device;
      argument->attrs.Set("index", std::ssize(arguments_));
      arguments_.push_back({index, member});
    }
  }

  const std::vector<Node*>& CopiesOf(const Node* node) const {
    static const std::vector<Node*> none;
    return node->id < std::ssize(copies_) ? copies_[node->id] : none;
  }

  void Append(Node* node, std::vector<Node*>& list) const {
    if (CopiesOf(node).empty()) list.push_back(node);
    list.insert(list.end(), CopiesOf(node).begin(), CopiesOf(node).end());
  }

  void Connect(Node& reader) const {
    for (Endpoint& input : reader.inputs) {
      const std::vector<Node*>& copies = CopiesOf(input.node);
      if (copies.empty()) continue;
      const DeviceName wanted = DeviceName::Parse(reader.device.empty() ? options_.device : reader.device);
      const auto own = std::ranges::find_if(
          copies, [&](const Node* copy) { return wanted.Agrees(DeviceName::Parse(copy->device)); });
      input.node = own != copies.end() ? *own : copies[0];
    }
    for (Node* control : std::exchange(reader.controls, {})) Append(control, reader.controls);
  }

  void Visit(Node& node) {
    const auto packed =
        std::ranges::find_if(node.inputs, [&](Endpoint input) { return !CopiesOf(input.node).empty(); });
    const bool is_composite = node.device.find("COMPOSITE") != std::string::npos;
    const bool passes_on =
        IsOneOf(node.op, {"Identity", "Enter"}) && node.attrs.Type("T") == DType::kResource;
    if (packed == node.inputs.end() || (!is_composite && !passes_on)) {
      if (is_composite) node.device.clear();
      return Connect(node);
    }
    for (const Node* member : std::vector(CopiesOf(packed->node))) Connect(*Copy(node, member->device));
  }

  Graph& graph_;
  const FunctionPlanOptions& options_;
  // By the original's id.
  std::vector<std::vector<Node*>> copies_;
  std::vector<Component::Argument> arguments_;
};

}  // namespace

std::vector<Component::Argument> UnpackArguments(Graph& graph, const FunctionPlanOptions& options) {
  return Unpacker(graph, options).Run();
}

}  // namespace runnel
