#include "compiler/session_graph.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/partition/offload.h"
#include "compiler/partition/transfers.h"
#include "compiler/place/edge_types.h"
#include "compiler/place/placement_log.h"
#include "graph/edges.h"
#include "graph/export.h"
#include "graph/import.h"
#include "graph/limits.h"
#include "graph/lower.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

std::vector<std::string> Names(const std::vector<PlacedDevice>& devices) {
  std::vector<std::string> names;
  names.reserve(devices.size());
  for (const PlacedDevice& device : devices) names.push_back(device.name);
  return names;
}

// Each connection was imported as one more feed and one more fetch.
void Connect(Graph& graph, const StepRequest& request) {
  if (request.connections.empty()) return;
  const auto first = graph.targets.begin() + std::ssize(request.fetches);
  const std::vector<Node*> sources(first, first + std::ssize(request.connections));
  graph.targets.erase(first, first + std::ssize(sources));
  for (Node* node : graph.nodes()) {
    const int64_t index = node->op == "_Arg" ? node->attrs.Int("index") - std::ssize(request.feeds) : -1;
    if (index < 0 || index >= std::ssize(sources)) continue;
    node->op = "Identity";
    node->inputs = sources[index]->inputs;
    node->attrs.Erase("index");
    std::replace(node->name.begin(), node->name.end(), ':', '_');
  }
  Prune(graph);
}

std::vector<std::vector<size_t>> FeedsOfFetches(const Graph& graph, const StepRequest& request) {
  std::vector<std::vector<size_t>> feeds;
  for (size_t index = 0; request.is_partial && index < request.fetches.size(); ++index) {
    feeds.emplace_back();
    std::vector<bool> seen(graph.size());
    for (const Node* node : FindAncestors({graph.targets[index]}, seen)) {
      if (node->op == "_Arg") feeds.back().push_back(node->attrs.Int("index"));
    }
  }
  return feeds;
}

}  // namespace

void SessionGraph::Extend(GraphSpec more) {
  size_before_extension_ = spec_.nodes.size();
  CheckNodeCount(spec_.nodes.size() + more.nodes.size());
  for (NodeSpec& node : more.nodes) {
    const bool is_reserved = node.op == "_Arg" || node.op == "_Retval";
    if (is_reserved || !positions_.try_emplace(node.name, spec_.nodes.size()).second) {
      Retract();
      Require(!is_reserved, "node '", node.name, "' is an ", node.op, "; use feeds and fetches");
      throw InvalidArgument("two nodes are named '", node.name, "'; give each its own name");
    }
    spec_.nodes.push_back(std::move(node));
  }
  placements_.resize(spec_.nodes.size());
  is_placed_ = false;
  if (size_before_extension_ == 0) spec_.producer_version = more.producer_version;
  if (more.library == nullptr) return;
  auto library = std::make_shared<FunctionLibrary>(*more.library);
  if (spec_.library != nullptr) library->insert(spec_.library->begin(), spec_.library->end());
  spec_.library = std::move(library);
}

void SessionGraph::Retract() {
  for (; spec_.nodes.size() > size_before_extension_; spec_.nodes.pop_back()) {
    positions_.erase(spec_.nodes.back().name);
  }
  placements_.resize(spec_.nodes.size());
}

std::set<std::string> SessionGraph::RequestedDevices() const {
  std::set<std::string> requests;
  for (const NodeSpec& node : spec_.nodes) requests.insert(node.device);
  if (spec_.library == nullptr) return requests;
  for (const auto& entry : *spec_.library) {
    for (const NodeSpec& node : entry.second.nodes) requests.insert(node.device);
  }
  return requests;
}

// The whole graph is placed, so that a variable lies where all its users need it, whichever runs first.
void SessionGraph::Place(const std::vector<PlacedDevice>& devices) {
  if (is_placed_ || options_.places_pruned_graph) return;
  Graph graph = ImportPartition(spec_, AllOps());
  PlaceUnlowered(graph, devices);
  is_placed_ = true;
}

void SessionGraph::PlaceUnlowered(Graph& graph, const std::vector<PlacedDevice>& devices) {
  std::vector<std::pair<Node*, std::string*>> own_nodes;
  for (Node* node : graph.nodes()) {
    if (node->op == "_Arg" || node->op == "_Retval") continue;
    const auto position = positions_.find(node->name);
    if (position == positions_.end()) continue;
    std::string& placement = *own_nodes.emplace_back(node, &placements_[position->second]).second;
    const Signature* signature = AllOps().FindSignature(node->op);
    const bool may_hold_state = (signature == nullptr || signature->is_stateful) && node->inputs.empty();
    if (!placement.empty() && may_hold_state) node->device = placement;
  }
  PlaceGraph(graph, AllOps(), {Names(devices), options_.distribution.placer.is_soft});
  for (const auto& [node, placement] : own_nodes) {
    if (std::exchange(*placement, node->device) == node->device || !options_.logs_placement) continue;
    LogPlacement(node->name, node->op, node->device);
  }
}

DType SessionGraph::FedType(const std::string& tensor) const {
  const TensorName name = ParseTensorName(tensor);
  const auto position = positions_.find(ToAbsl(name.node));
  // ImportGraph refuses an unknown name, and suggests similar ones.
  if (position == positions_.end()) return DType::kInvalid;
  const NodeSpec& node = spec_.nodes[position->second];
  const Signature* signature = AllOps().FindSignature(node.op);
  if (signature == nullptr && spec_.library != nullptr && spec_.library->contains(node.op)) {
    signature = &spec_.library->at(node.op).signature;
  }
  if (signature == nullptr) {
    throw Unimplemented("Runnel does not know the op ", node.op, ", and so cannot feed '", tensor,
                        "'; feed an Identity of it");
  }
  Attrs attrs = node.attrs;
  FillDefaults(*signature, attrs);
  const auto outputs =
      InContext([&] { return PortTypes(signature->outputs, attrs); }, "node '", node.name, "'");
  Require(name.port < std::ssize(outputs), "cannot feed '", tensor, "': its node has only ", outputs.size(),
          " outputs");
  return outputs[name.port].dtype;
}

Graph SessionGraph::Import(const StepRequest& request, std::vector<DType>& feed_types) const {
  Require(!request.fetches.empty() || !request.targets.empty(),
          "the step has nothing to run; name a fetch or a target");
  GraphInterface interface { .fetches = request.fetches, .targets = request.targets };
  for (const std::string& feed : request.feeds) {
    interface.feeds.push_back({feed, feed_types.emplace_back(FedType(feed))});
  }
  for (const auto& [from, to] : request.connections) {
    interface.fetches.push_back(from);
    interface.feeds.push_back({to, FedType(to)});
  }
  Graph graph = ImportGraph(spec_, interface, AllOps());
  Connect(graph, request);
  std::set<std::string> names;
  for (size_t index = 0; index < request.fetches.size(); ++index) {
    Node& fetch = *graph.targets[index];
    Require(fetch.inputs[0].node->op != "_Arg", "'", fetch.name,
            "' is both fed and fetched; leave it out of one");
    // The name becomes a rendezvous key.
    if (!names.insert(fetch.name).second) fetch.name += Cat("_", index);
  }
  return graph;
}

// An op that Runnel lacks may still run on a stock task. Inside a function it is refused, since a body names
// outputs, and only the op's signature could turn those names into ports.
void SessionGraph::CheckPlaced(Graph& graph) const {
  bool knows_all = true;
  MissingOps inlined;
  for (const Node* node : graph.nodes()) {
    if (AllOps().FindSignature(node->op) != nullptr) continue;
    knows_all = false;
    if (!positions_.contains(node->name)) inlined.try_emplace(node->op, node->name);
  }
  RefuseMissingOps(inlined);
  if (knows_all) CheckGraph(graph, AllOps());
}

std::vector<PartialShape> SessionGraph::FedShapes(const StepRequest& request) const {
  std::vector<PartialShape> fed_shapes;
  for (const std::string& feed : request.feeds) {
    const NodeSpec& node = spec_.nodes[positions_.at(ToAbsl(ParseTensorName(feed).node))];
    const auto* declared = std::get_if<PartialShape>(node.attrs.Find("shape"));
    fed_shapes.push_back(declared != nullptr && AllOps().TraitsOf(node.op).placeholder ? *declared
                                                                                       : PartialShape());
  }
  return fed_shapes;
}

LocalPlan SessionGraph::PlanHere(const StepRequest& request) const {
  LocalPlan plan;
  plan.graph = Compile(Import(request, plan.feed_types), {.last = Stage::kLower}).graph;
  plan.feed_shapes = FedShapes(request);
  for (Node* node : plan.graph.nodes()) node->device.clear();
  plan.feeds_of_fetches = FeedsOfFetches(plan.graph, request);
  return plan;
}

StepPlan SessionGraph::Plan(const StepRequest& request, const std::vector<PlacedDevice>& devices) {
  Place(devices);
  StepPlan plan;
  Graph graph = Import(request, plan.feed_types);
  if (options_.places_pruned_graph) PlaceUnlowered(graph, devices);
  for (Node* node : graph.nodes()) {
    const auto position = positions_.find(node->name);
    if (position == positions_.end() || node->op == "_Arg" || node->op == "_Retval") continue;
    // A call keeps its original request, from which its inlined body is then placed.
    const bool keeps_request = RunsFunctions(*node) && !node->attrs.Has("_class");
    node->device = keeps_request ? spec_.nodes[position->second].device : placements_[position->second];
  }
  CompileOptions options{.last = Stage::kPlace,
                         .rewrites = request.is_watched ? RewriteConfig() : options_.rewrites,
                         .argument_shapes = FedShapes(request),
                         .is_partial_run = request.is_partial,
                         .distribution = options_.distribution};
  options.distribution->placer.devices = Names(devices);
  options.distribution->placer.is_lowered = true;
  PartitionOptions& partitioner = options.distribution->partitioner;
  partitioner.copies_constants = options.rewrites.Has(Pass::kConstantFolding);
  partitioner.last_name_number = &last_name_number_;
  for (const PlacedDevice& device : devices) partitioner.incarnations[device.name] = device.incarnation;
  graph = Compile(std::move(graph), options).graph;
  CheckPlaced(graph);
  plan.feeds_of_fetches = FeedsOfFetches(graph, request);

  options.first = Stage::kFreeze;
  options.last = Stage::kPartition;
  Compiled compiled = Compile(std::move(graph), options);
  for (auto& [task, subgraph] : compiled.partitions)
    plan.partitions.push_back(Export(task, std::move(subgraph), options));
  return plan;
}

// A worker knows feeds and fetches as transfers whose other end is the client.
Partition SessionGraph::Export(const std::string& task, Subgraph subgraph, const CompileOptions& options) {
  const std::map<std::string, uint64_t>& incarnations = options.distribution->partitioner.incarnations;
  Partition partition{task, {.producer_version = spec_.producer_version}};
  const std::vector<Node*> nodes = subgraph.graph.nodes();
  for (Node* node : nodes) {
    const bool is_feed = node->op == "_Arg";
    if (!is_feed && node->op != "_Retval") continue;
    const Node& original = *(is_feed ? subgraph.inputs : subgraph.outputs)[node->attrs.Int("index")].node;
    const size_t index = original.attrs.Int("index");
    const TransferEdge edge{node->device, incarnations.at(node->device), node->device, node->name};
    (is_feed ? partition.feeds : partition.fetches).push_back({index, RendezvousKey(edge, {})});
    MakeTransfer(*node, edge, is_feed ? node->attrs.Type("T") : OutputType(original.inputs[0], AllOps()),
                 true);
    NameTransfer(*node, last_name_number_);
    if (is_feed) node->attrs.Set(kExpectedShape, options.argument_shapes[index]);
  }
  for (Node* node : nodes) {
    // A colocation may name a node that is not in this partition.
    node->attrs.Erase("_class");
    partition.graph.nodes.push_back(TakeSpec(*node));
  }
  partition.graph.library = PickFunctions(subgraph.graph.library.get(), partition.graph.nodes);
  return partition;
}

}  // namespace runnel
