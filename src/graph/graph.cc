#include "graph/graph.h"

#include <algorithm>

#include "base/error.h"
#include "graph/edges.h"

namespace runnel {

std::string ToString(const Node& node) { return Cat("node '", node.name, "' (op ", node.op, ")"); }

const Tensor* ConstantValue(Endpoint endpoint) {
  if (endpoint.node->op != "Const" || endpoint.port != 0) return nullptr;
  return std::get_if<Tensor>(endpoint.node->attrs.Find("value"));
}

bool IsOp(const Node& node, std::string_view op) {
  const std::string_view actual = node.op;
  return actual == op || (actual.starts_with("Ref") && actual.substr(3) == op);
}

bool IsOneOf(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::find(ops.begin(), ops.end(), op) != ops.end();
}

bool IsSwitch(const Node& node) { return IsOp(node, "Switch") || node.op == "_SwitchN"; }

bool IsTransfer(const Node& node) {
  std::string_view op = node.op;
  if (op.starts_with('_')) op.remove_prefix(op.starts_with("_Host") ? 5 : 1);
  return op == "Send" || op == "Recv";
}

Node* Graph::Add(std::string name, std::string op, std::vector<Endpoint> inputs, Attrs attrs) {
  nodes_.push_back(std::make_unique<Node>(Node{.id = size(),
                                               .name = std::move(name),
                                               .op = std::move(op),
                                               .attrs = std::move(attrs),
                                               .inputs = std::move(inputs)}));
  return nodes_.back().get();
}

Node* Graph::AddConstant(std::string name, Tensor value) {
  Node* node = Add(std::move(name), "Const");
  MakeConstant(*node, std::move(value));
  return node;
}

std::vector<Node*> Graph::nodes() const {
  std::vector<Node*> list;
  list.reserve(nodes_.size());
  for (const auto& node : nodes_) list.push_back(node.get());
  return list;
}

Graph Graph::Clone() const {
  Graph copy;
  copy.library = library;
  for (const auto& node : nodes_) copy.nodes_.push_back(std::make_unique<Node>(*node));
  for (const auto& node : copy.nodes_) {
    for (Endpoint& input : node->inputs) input.node = copy.node(input.node->id);
    for (Node*& control : node->controls) control = copy.node(control->id);
  }
  for (const Node* target : targets) copy.targets.push_back(copy.node(target->id));
  return copy;
}

void Graph::Keep(const std::vector<bool>& kept) {
  std::erase_if(nodes_, [&](const std::unique_ptr<Node>& node) { return !kept[node->id]; });
  for (int id = 0; id < size(); ++id) nodes_[id]->id = id;
}

void MakeConstant(Node& node, Tensor value) {
  node.op = "Const";
  node.attrs = {{"dtype", value.dtype()}};
  node.attrs.Set("value", std::move(value));
  for (Endpoint input : node.inputs) node.controls.push_back(input.node);
  node.inputs.clear();
}

void Prune(Graph& graph) {
  std::vector<bool> needed(graph.size());
  FindAncestors(graph.targets, needed);
  graph.Keep(needed);
}

std::vector<Node*> TopologicalOrder(const Graph& graph) {
  enum class Mark : uint8_t { kNew, kOpen, kDone };
  struct Visit {
    Node* node;
    size_t next_edge;
  };
  std::vector<Mark> marks(graph.size(), Mark::kNew);
  std::vector<Visit> path;
  std::vector<Node*> order;
  order.reserve(graph.size());

  const auto open = [&](Node* node) {
    Require(marks[node->id] != Mark::kOpen, *node,
            " depends on its own result; only a NextIteration node may close a cycle");
    if (marks[node->id] == Mark::kDone) return;
    marks[node->id] = Mark::kOpen;
    path.push_back({node, 0});
  };
  const auto visit = [&](Node* root) {
    open(root);
    while (!path.empty()) {
      Node* node = path.back().node;
      const size_t edge = path.back().next_edge++;
      const size_t inputs = node->inputs.size();
      if (edge < inputs + node->controls.size()) {
        Node* producer = edge < inputs ? node->inputs[edge].node : node->controls[edge - inputs];
        if (!IsOp(*producer, "NextIteration")) open(producer);
      } else {
        marks[node->id] = Mark::kDone;
        order.push_back(node);
        path.pop_back();
      }
    }
  };
  for (Node* target : graph.targets) visit(target);
  for (int id = 0; id < graph.size(); ++id) visit(graph.node(id));
  return order;
}

std::vector<std::vector<Use>> FindUses(const Graph& graph) {
  std::vector<std::vector<Use>> uses(graph.size());
  for (Node* node : graph.nodes()) {
    for (int input = 0; input < std::ssize(node->inputs); ++input) {
      uses[node->inputs[input].node->id].push_back({node, input});
    }
    for (Node* control : node->controls) uses[control->id].push_back({node, Use::kControl});
  }
  return uses;
}

}  // namespace runnel
