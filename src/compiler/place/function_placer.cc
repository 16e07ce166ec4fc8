#include "compiler/place/function_placer.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "base/text.h"
#include "graph/check.h"
#include "graph/device_name.h"

namespace runnel {
namespace {

// Nodes that pass a packed handle on, or that are placed on its COMPOSITE device, are copied for each member.
class Unpacker {
 public:
  Unpacker(Graph& graph, const PlacerOptions& options)
      : graph_(graph), options_(options), copies_(graph.size()) {}

  void Run() {
    for (Node* node : TopologicalOrder(graph_)) node->op == "_Arg" ? VisitArgument(*node) : Visit(*node);
    for (Node* target : std::exchange(graph_.targets, {})) Append(target, graph_.targets);
    Prune(graph_);
  }

 private:
  Node* Copy(const Node& node, const std::string& device) {
    Node* copy = copies_[node.id].emplace_back(graph_.Add(node.name, node.op, node.inputs, node.attrs));
    copy->device = device;
    copy->controls = node.controls;
    return copy;
  }

  void VisitArgument(Node& node) {
    const std::vector<ArgumentPlace>& members = options_.arguments.at(node.attrs.Int("index"));
    for (int64_t member = 0; member < std::ssize(members); ++member) {
      Node* argument = members.size() == 1 ? &node : Copy(node, "");
      argument->device = members[member].device;
      argument->attrs.Set(kMember, member);
      if (members[member].is_fixed) argument->attrs.Set(kIsFixed, true);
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
      const DeviceName wanted =
          DeviceName::Parse(reader.device.empty() ? options_.devices[0] : reader.device);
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
  const PlacerOptions& options_;
  // By the original's id.
  std::vector<std::vector<Node*>> copies_;
};

// A `_class` names a node of the same function, and inlining has put the callers' names before both.
const Node* FindColocated(const Node& node, const absl::flat_hash_map<std::string, const Node*>& by_name) {
  constexpr std::string_view kPrefix = "loc:@";
  const auto* classes = std::get_if<AttrList>(node.attrs.Find("_class"));
  if (classes == nullptr || classes->strings.empty() || !classes->strings[0].starts_with(kPrefix))
    return nullptr;
  for (size_t end = node.name.rfind('/'); end != std::string::npos && end > 0;
       end = node.name.rfind('/', end - 1)) {
    const auto found =
        by_name.find(node.name.substr(0, end + 1) + classes->strings[0].substr(kPrefix.size()));
    if (found != by_name.end()) return found->second;
  }
  return nullptr;
}

}  // namespace

const Signature* WithClientOps::FindSignature(std::string_view op) const {
  constexpr std::string_view kPorts =
      "(input: Tin) -> (output: Tout) where token: string, Tin: list(type), Tout: list(type)";
  static const auto* const client_ops = new std::vector{
      ParseSignature(Cat("stateful EagerPyFunc", kPorts, ", is_async: bool = false")),
      ParseSignature(Cat("stateful PyFunc", kPorts)), ParseSignature(Cat("PyFuncStateless", kPorts)),
      // Stands for any op that only stock has.
      ParseSignature(
          "stateful _RunnelForeign(input: Tin) -> (output: Tout) where op: func, ports: list(string), "
          "Tin: list(type), Tout: list(type)")};
  if (const Signature* signature = ops_.FindSignature(op)) return signature;
  const auto found = std::ranges::find(*client_ops, op, &Signature::name);
  return found != client_ops->end() ? &*found : nullptr;
}

// The placer runs twice. After the first run, a node that requests no device takes that of the node that it
// is colocated with, and the Identity nodes before a result take that of the result's source.
void PlaceFunction(Graph& graph, const SignatureSource& ops, const PlacerOptions& options) {
  CheckGraph(graph, ops);
  Unpacker(graph, options).Run();
  const std::vector<Node*> nodes = graph.nodes();
  std::vector<std::string> requests(nodes.size());
  absl::flat_hash_map<std::string, const Node*> by_name;
  for (const Node* node : nodes) {
    requests[node->id] = node->device;
    by_name.emplace(node->name, node);
  }
  PlaceGraph(graph, ops, options);

  for (const Node* node : nodes) {
    const Node* leader = requests[node->id].empty() ? FindColocated(*node, by_name) : nullptr;
    if (leader != nullptr) requests[node->id] = leader->device;
  }
  for (const Node* result : graph.targets) {
    if (result->op != "_Retval") continue;
    std::vector<const Node*> chain;
    const Node* source = result->inputs[0].node;
    for (; source->op == "Identity" && requests[source->id].empty() && chain.size() < nodes.size();
         source = source->inputs.at(0).node)
      chain.push_back(source);
    for (const Node* link : chain)
      requests[link->id] = requests[source->id].empty() ? source->device : requests[source->id];
  }
  for (Node* node : nodes) {
    node->device = std::move(requests[node->id]);
    node->attrs.Erase("_class");
  }
  PlaceGraph(graph, ops, options);
}

}  // namespace runnel
