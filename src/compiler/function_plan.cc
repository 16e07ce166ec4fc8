#include "compiler/function_plan.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <set>

#include "compiler/place/function_placer.h"
#include "compiler/partition/transfers.h"
#include "compiler/passes/optimizer.h"
#include "compiler/place/placer.h"
#include "graph/check.h"
#include "graph/lower.h"

namespace runnel {
namespace {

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

// A first placement shows where things lie. Nodes that asked for nothing then follow what they are colocated
// with, and the Identity nodes before a result follow its source.
void Place(Graph& graph, const SignatureSource& ops, const FunctionPlanOptions& options) {
  PlacerOptions placer{{options.device}, options.is_soft, true, true};
  for (const auto& device : options.devices) placer.devices.push_back(device.first);
  const std::vector<Node*> nodes = graph.nodes();
  std::vector<std::string> requests(nodes.size());
  absl::flat_hash_map<std::string, const Node*> by_name;
  for (const Node* node : nodes) {
    requests[node->id] = node->device;
    by_name.emplace(node->name, node);
  }
  PlaceGraph(graph, ops, placer);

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
  PlaceGraph(graph, ops, placer);
}

// An _Arg is repeated wherever it is read, so one that cannot be is read through an Identity beside it.
void KeepFixedArgumentsHome(Graph& graph, const std::vector<ArgumentPlace>& places) {
  std::vector<Node*> stand_ins(places.size());
  for (Node* node : graph.nodes()) {
    const auto redirect = [&](Node*& source) {
      if (source->op != "_Arg" || (source->device == node->device && node->op != "Enter")) return;
      const int64_t index = source->attrs.Int("index");
      if (!places[index].is_fixed) return;
      if (stand_ins[index] == nullptr) {
        stand_ins[index] =
            graph.Add(source->name + "/value", "Identity", {{source}}, {{"T", source->attrs.Type("T")}});
        stand_ins[index]->device = source->device;
      }
      source = stand_ins[index];
    };
    for (Endpoint& input : node->inputs) redirect(input.node);
    std::ranges::for_each(node->controls, redirect);
  }
}

Component TakeComponent(const Graph& whole, const std::string& device,
                        const std::vector<Component::Argument>& arguments) {
  Component component{device};
  Graph& graph = component.graph;
  graph.library = whole.library;
  std::vector<Node*> copies(whole.size());
  std::map<int64_t, Node*> copied_arguments;
  for (const Node* node : whole.nodes()) {
    if (node->device != device) continue;
    Node*& copy = copies[node->id];
    if (node->op == "_Arg" && (copy = copied_arguments[node->attrs.Int("index")]) != nullptr) continue;
    copy = graph.Add(node->name, node->op, node->inputs, node->attrs);
    copy->device = device;
    copy->controls = node->controls;
    if (node->op == "_Arg") {
      copied_arguments[node->attrs.Int("index")] = copy;
      copy->attrs.Set("index", std::ssize(component.arguments));
      component.arguments.push_back(arguments[node->attrs.Int("index")]);
    } else if (node->op == "_Retval") {
      copy->attrs.Set("index", std::ssize(component.results));
      component.results.push_back(node->attrs.Int("index"));
    }
  }
  for (Node* node : graph.nodes()) {
    for (Endpoint& input : node->inputs) input.node = copies[input.node->id];
    for (Node*& control : node->controls) control = copies[control->id];
  }
  for (const Node* target : whole.targets) {
    if (copies[target->id] != nullptr) graph.targets.push_back(copies[target->id]);
  }
  return component;
}

}  // namespace

const Signature* WithClientOps::FindSignature(std::string_view op) const {
  constexpr std::string_view kPorts =
      "(input: Tin) -> (output: Tout) where token: string, Tin: list(type), Tout: list(type)";
  static const auto* const client_ops = new std::vector{
      ParseSignature(Cat("stateful EagerPyFunc", kPorts, ", is_async: bool = false")),
      ParseSignature(Cat("stateful PyFunc", kPorts)), ParseSignature(Cat("PyFuncStateless", kPorts))};
  if (const Signature* signature = ops_.FindSignature(op)) return signature;
  const auto found = std::ranges::find(*client_ops, op, &Signature::name);
  return found != client_ops->end() ? &*found : nullptr;
}

std::vector<Component> PlanFunction(Graph graph, const OpRegistry& ops, const FunctionPlanOptions& options) {
  const WithClientOps known(ops);
  LowerGraph(graph, known, {.for_placement = true});
  MissingOps missing;
  FindMissingOps(graph, known, missing);
  RefuseMissingOps(missing);
  CheckGraph(graph, known);

  const std::vector<Component::Argument> arguments = UnpackArguments(graph, options);
  std::vector<ArgumentPlace> places;
  places.reserve(arguments.size());
  for (const Component::Argument argument : arguments)
    places.push_back(options.arguments[argument.index][argument.member]);
  Place(graph, known, options);

  const auto is_here = [&](const Node* node) { return node->device == options.device; };
  Optimize(graph, ops,
           {.config = options.rewrites, .runs_here = std::ranges::all_of(graph.nodes(), is_here)});
  KeepFixedArgumentsHome(graph, places);
  AddTransfers(graph, known, {.incarnations = options.devices, .copies_constants = true});

  std::set<std::string> devices;
  for (const Node* node : graph.nodes()) devices.insert(node->device);
  if (devices.empty()) devices.insert(options.device);
  std::vector<Component> components;
  components.reserve(devices.size());
  for (const std::string& device : devices) components.push_back(TakeComponent(graph, device, arguments));
  return components;
}

}  // namespace runnel
