#include "session/standalone_graph.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <map>

#include "base/log.h"
#include "compiler/pipeline.h"
#include "compiler/place/edge_types.h"
#include "graph/export.h"
#include "graph/lower.h"
#include "ops/all_ops.h"
#include "session/model_parts.h"

namespace runnel {
namespace {

// The first GraphDef version in which a placeholder's shape of [] means a scalar.
constexpr int kOldestVersionWritten = 22;

GraphInterface ListTensors(const ModelInterface& interface) {
  GraphInterface names = TensorsOf(interface);
  names.fetches.clear();
  for (const ModelPort& output : interface.outputs)
    (output.is_node ? names.targets : names.fetches).push_back(output.tensor);
  return names;
}

// A device that holds the model's restored variables, for a lowered graph to be frozen from.
std::shared_ptr<Device> RestoreFor(const Graph& graph, const ModelFile& file, const std::string& checkpoint) {
  MissingOps missing;
  std::vector<SetupStep> setup = ImportSetup(file, checkpoint, missing);
  FindMissingOps(graph, AllOps(), missing);
  InContext([&] { RefuseMissingOps(missing); }, "cannot freeze the variables (--keep-variables leaves them)");
  auto device = std::make_shared<Device>();
  RunSetup(std::move(setup), device);
  return device;
}

// Throws, and leaves the graph as it was, if a body has an op that Runnel lacks: a body names its nodes'
// outputs, and only an op's signature can turn those names into ports.
void InlineCalls(Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), [](const Node* node) { return RunsFunctions(*node); })) return;
  absl::flat_hash_set<std::string> own;
  for (const Node* node : graph.nodes()) own.insert(node->name);
  Graph lowered = Compile(graph.Clone(), {.last = Stage::kLower}).graph;
  MissingOps inlined;
  for (const Node* node : lowered.nodes()) {
    if (AllOps().FindSignature(node->op) == nullptr && !own.contains(node->name))
      inlined.try_emplace(node->op, node->name);
  }
  RefuseMissingOps(inlined);
  graph = std::move(lowered);
}

// Gives inputs and outputs the names that the model had for them, and every other node a name of its own.
class Namer {
 public:
  explicit Namer(Graph& graph) : graph_(graph) {}

  void NameInputs(ModelInterface& interface) {
    std::map<int64_t, Node*> arguments;
    for (Node* node : graph_.nodes()) {
      if (node->op == "_Arg") arguments[node->attrs.Int("index")] = node;
    }
    std::erase_if(interface.inputs, [](const ModelPort& input) { return input.is_superseded; });
    for (int64_t index = 0; index < std::ssize(interface.inputs); ++index) {
      ModelPort& input = interface.inputs[index];
      // An input that nothing reads any more stays, for callers that feed it.
      Node& node = arguments.contains(index) ? *arguments[index] : *graph_.Add("", "");
      const TensorName name = ParseTensorName(input.tensor);
      node.op = "Placeholder";
      node.attrs = {{"dtype", input.spec.dtype}, {"shape", input.spec.shape}};
      Reserve(node, name.port == 0 ? std::string(name.node) : Cat(name.node, "_output_", name.port));
      input.tensor = node.name + ":0";
      graph_.targets.push_back(&node);
    }
  }

  void NameOutputs(const ModelInterface& interface) {
    std::map<std::string, std::map<int, Endpoint>> fetched;
    for (Node* node : graph_.nodes()) {
      if (node->op != "_Retval") continue;
      const TensorName name = ParseTensorName(node->name);
      fetched[std::string(name.node)][name.port] = node->inputs[0];
    }
    std::erase_if(graph_.targets, [](const Node* node) { return node->op == "_Retval"; });
    NameTargets(interface);
    for (const auto& [name, ports] : fetched) graph_.targets.push_back(NodeWith(name, ports));
  }

  void NameTheRest() {
    Prune(graph_);
    // A stateful node's name is also that of its state, so it has the first claim.
    std::vector<Node*> nodes = graph_.nodes();
    std::stable_partition(nodes.begin(), nodes.end(), HoldsState);
    absl::flat_hash_map<std::string, int> repeats;
    for (Node* node : nodes) {
      if (reserved_.contains(node)) continue;
      const std::string stem = node->name;
      while (!taken_.insert(node->name).second) node->name = Cat(stem, "_", ++repeats[stem]);
    }
    for (Node* node : nodes) DropStaleColocations(*node);
  }

  static bool HoldsState(const Node* node) {
    const Signature* signature = AllOps().FindSignature(node->op);
    return signature != nullptr && signature->is_stateful && node->inputs.empty() &&
           node->attrs.Has("shared_name");
  }

 private:
  void Reserve(Node& node, std::string name) {
    Require(taken_.insert(name).second, "'", name,
            "' would name both an input and an output; fetch another tensor");
    node.name = std::move(name);
    reserved_.insert(&node);
  }

  // A call that was a target has been inlined under other names.
  void NameTargets(const ModelInterface& interface) {
    const std::vector<Node*> targets = graph_.targets;
    for (const ModelPort& output : interface.outputs) {
      if (!output.is_node || taken_.contains(output.tensor)) continue;
      const auto same = std::ranges::find(targets, output.tensor, &Node::name);
      Node* node = same != targets.end() ? *same : graph_.targets.emplace_back(graph_.Add("", "NoOp"));
      for (Node* part : targets) {
        if (same == targets.end() && part->name.starts_with(output.tensor + "/"))
          node->controls.push_back(part);
      }
      Reserve(*node, output.tensor);
    }
  }

  // Finds or adds a node called `name` whose outputs are `ports`, so that fetches keep their tensor names.
  Node* NodeWith(const std::string& name, const std::map<int, Endpoint>& ports) {
    Node* source = ports.begin()->second.node;
    const bool has_ports = std::ranges::all_of(ports, [&](const auto& entry) {
      return entry.second == Endpoint{source, entry.first};
    });
    if (has_ports && source->name == name && reserved_.contains(source)) return source;
    if (!has_ports || reserved_.contains(source) || (source->name != name && !MayRename(*source))) {
      std::vector<Endpoint> inputs(ports.rbegin()->first + 1, ports.begin()->second);
      for (const auto& [port, value] : ports) inputs[port] = value;
      AttrList types;
      for (const Endpoint input : inputs) types.types.push_back(OutputType(input, AllOps()));
      const std::string device = source->device;
      source = inputs.size() == 1 ? graph_.Add("", "Identity", inputs, {{"T", types.types[0]}})
                                  : graph_.Add("", "IdentityN", inputs, {{"T", types}});
      source->device = device;
    }
    Reserve(*source, name);
    return source;
  }

  static bool MayRename(const Node& node) {
    const Signature* signature = AllOps().FindSignature(node.op);
    return signature != nullptr && !signature->is_stateful;
  }

  // TensorFlow refuses a colocation with a node that is gone.
  void DropStaleColocations(Node& node) const {
    const auto* list = std::get_if<AttrList>(node.attrs.Find("_class"));
    if (list == nullptr) return;
    AttrList kept = *list;
    std::erase_if(kept.strings, [&](const std::string& entry) {
      return !taken_.contains(absl::StripPrefix(entry, "loc:@"));
    });
    kept.strings.empty() ? node.attrs.Erase("_class") : node.attrs.Set("_class", std::move(kept));
  }

  Graph& graph_;
  absl::flat_hash_set<std::string> taken_;
  absl::flat_hash_set<const Node*> reserved_;
};

}  // namespace

void AddPlaceholders(const ModelFile& file, ModelInterface& interface) {
  const Graph graph = ImportGraph(file.graph, ListTensors(interface), AllOps());
  absl::flat_hash_set<std::string> unfed;
  for (const Node* node : graph.nodes()) {
    if (MustBeFed(*node)) unfed.insert(node->name + ":0");
  }
  for (ModelPort& input : GuessInterface(file.graph).inputs) {
    if (!unfed.contains(input.tensor)) continue;
    const auto key = interface.input_keys.find(std::string(ParseTensorName(input.tensor).node));
    if (key != interface.input_keys.end()) input.name = key->second;
    interface.inputs.push_back(std::move(input));
  }
}

StandaloneGraph MakeStandalone(const ModelFile& file, ModelInterface interface,
                               const StandaloneOptions& options) {
  AddPlaceholders(file, interface);
  for (const ModelPort& input : interface.inputs) {
    Require(input.spec.dtype != DType::kInvalid, "Runnel does not know the dtype of '", input.tensor,
            "'; feed an Identity of it");
  }
  Graph graph = ImportGraph(file.graph, ListTensors(interface), AllOps());
  const bool freezes = options.freezes && !(options.checkpoint.empty() && file.checkpoint.empty());
  if (freezes) {
    graph = Compile(std::move(graph), {.last = Stage::kLower}).graph;
  } else if (options.rewrites.Has(Pass::kFunction)) {
    const Status status = Capture([&] { InlineCalls(graph); });
    if (!status.ok() && options.rewrites.stops_at_failure) throw Error(status);
    if (!status.ok()) LogWarning(Cat("calls are not inlined: ", status.message()));
  }
  const std::shared_ptr<Device> device = freezes ? RestoreFor(graph, file, options.checkpoint) : nullptr;
  Compiled compiled = Compile(std::move(graph),
                              {.first = Stage::kFreeze,
                               .last = Stage::kOptimize,
                               .rewrites = options.rewrites,
                               .argument_shapes = FedShapes(interface),
                               .freezing = freezes ? Freezing::kTake : Freezing::kNothing,
                               .is_portable = true},
                              device);
  ThrowIfError(compiled.report.failure);
  graph = std::move(compiled.graph);

  StandaloneGraph result{.report = std::move(compiled.report), .nodes_before = std::ssize(file.graph.nodes)};
  Namer namer(graph);
  namer.NameInputs(interface);
  namer.NameOutputs(interface);
  namer.NameTheRest();
  for (Node* node : TopologicalOrder(graph)) {
    if (Namer::HoldsState(node)) result.state.push_back(node->name);
    node->attrs.Erase("_output_shapes");
    result.graph.nodes.push_back(TakeSpec(*node));
  }
  result.graph.library = PickFunctions(graph.library.get(), result.graph.nodes);
  result.graph.producer_version = std::max(file.graph.producer_version, kOldestVersionWritten);
  result.interface = std::move(interface);
  return result;
}

}  // namespace runnel
