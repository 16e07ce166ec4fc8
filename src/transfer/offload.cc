#include "transfer/offload.h"

#include <algorithm>
#include <map>
#include <set>

#include "ops/all_ops.h"
#include "transfer/piece.h"

namespace runnel {
namespace {

bool IsConstant(const Node& node) { return node.op == "Const"; }

bool OnlyPassesOn(const Node& node) {
  return IsConstant(node) || IsOneOf(node.op, {"_Arg", "_Retval", "NoOp", "Identity", "IdentityN", "Snapshot",
                                               "StopGradient", "PlaceholderWithDefault", "Reshape", "Squeeze",
                                               "ExpandDims", "Shape", "Size", "Rank"});
}

template <class Visit>
void ForEachProducer(const Node& node, const Visit& visit) {
  for (const Endpoint input : node.inputs) visit(input);
  for (Node* control : node.controls) visit(Endpoint{control, -1});
}

// Numbers the conditions under which nodes run. Nodes with the same one are in one frame, are dead together,
// and wait for the same things, so they may run as one. Zero is "in every step, at once".
class Conditions {
 public:
  explicit Conditions(const Graph& graph) : of_nodes_(graph.size()) {}

  int Of(const Node& node) const { return of_nodes_[node.id]; }

  // Producers come first.
  void Add(const Node& node) {
    std::set<int> parts;
    ForEachProducer(node, [&](Endpoint producer) { parts.insert(OfOutput(producer)); });
    parts.erase(0);
    of_nodes_[node.id] = parts.size() > 1 ? Intern(Key{"all of", {parts.begin(), parts.end()}})
                         : parts.empty()  ? 0
                                          : *parts.begin();
  }

 private:
  using Key = std::pair<std::string, std::vector<int>>;

  static bool MayWait(const Node& node) {
    const Signature* signature = AllOps().FindSignature(node.op);
    return signature->is_stateful && !node.inputs.empty() && !node.op.starts_with("Random") &&
           !IsOneOf(node.op, {"ReadVariableOp", "ResourceGather", "TruncatedNormal", "Assert"});
  }

  int Intern(const Key& key) { return numbers_.try_emplace(key, std::ssize(numbers_) + 1).first->second; }

  int OfOutput(Endpoint output) {
    const Node& node = *output.node;
    if (IsOp(node, "Enter")) return Intern({"in " + node.attrs.String("frame_name"), {}});
    if (IsOp(node, "Switch") || node.op == "_SwitchN") {
      const Endpoint choice = node.inputs[1];
      return Intern({"branch", {choice.node->id, choice.port, output.port, Of(node)}});
    }
    const bool is_new =
        IsOp(node, "Merge") || IsOp(node, "Exit") || IsOp(node, "NextIteration") || MayWait(node);
    return is_new ? Intern({"after", {node.id}}) : Of(node);
  }

  std::vector<int> of_nodes_;
  std::map<Key, int> numbers_;
};

class Offloader {
 public:
  Offloader(Graph& graph, const std::vector<PartialShape>& arguments)
      : graph_(graph),
        facts_(graph, arguments),
        order_(TopologicalOrder(graph)),
        uses_(FindUses(graph)),
        placements_(graph.size()) {}

  std::vector<NodePlacement> Run(const std::shared_ptr<const Destination>& destination,
                                 const Device& host) && {
    int count = 0;
    for (const std::vector<Node*>& part : FindParts()) {
      if (std::ranges::all_of(part, [](const Node* node) { return OnlyPassesOn(*node); })) continue;
      Piece piece(part, uses_, facts_);
      const std::string name = Cat("offloaded_", count++);
      AddNodeFor(name, part, piece);
      host.session_resources->Slot(OffloadedPart::kContainer, name)
          ->SetIfEmpty(LoadOnDemand(std::move(piece), destination));
    }
    Rewire();
    std::vector<NodePlacement> in_order;
    for (const Node* node : order_) {
      if (!IsConstant(*node)) in_order.push_back(std::move(placements_[node->id]));
    }
    Prune(graph_);
    return in_order;
  }

 private:
  static std::pair<int, int> KeyOf(Endpoint value) { return {value.node->id, value.port}; }

  // Sizes that only a step will tell are taken to be `guess`.
  void TryLowering(Node* node, int64_t guess) const {
    if (!HasLowering(node->op)) throw Unimplemented("the device has no such op");
    Piece piece({&node, 1}, uses_, facts_);
    std::vector<PartialShape> shapes;
    for (const Endpoint input : piece.inputs()) {
      PartialShape& shape = shapes.emplace_back(facts_.FactsOf(input).shape);
      if (!shape.known_rank) throw Unimplemented("the rank of its input is not known");
      for (int64_t& size : shape.dims) size = size < 0 ? guess : size;
    }
    std::vector<Shape> results;
    piece.Lower(shapes, results);
  }

  bool CanMove(Node* node) {
    NodePlacement& placement = placements_[node->id] = {node->name, node->op};
    if (IsConstant(*node) ||
        std::ranges::all_of(uses_[node->id], [](Use use) { return use.input == Use::kControl; }))
      return false;
    // One suits a batch, and the other an image that a window must fit in.
    Status status = Capture([&] { TryLowering(node, 1); });
    if (!status.ok() && Capture([&] { TryLowering(node, 32); }).ok()) status = {};
    if (!status.ok() && !OnlyPassesOn(*node)) {
      const std::string prefix = Cat(*node, ": ");
      placement.why_not =
          ToStd(status.message()).substr(ToStd(status.message()).starts_with(prefix) ? prefix.size() : 0);
    }
    return status.ok();
  }

  // A node's level rises whenever a path to it leaves a part. A part is all the nodes that can move with one
  // level and one condition, so no path leaves it and comes back.
  std::vector<std::vector<Node*>> FindParts() {
    Conditions conditions(graph_);
    std::vector<bool> can_move(graph_.size());
    std::vector<int> levels(graph_.size());
    std::map<std::pair<int, int>, std::vector<Node*>> parts;
    for (Node* node : order_) {
      conditions.Add(*node);
      can_move[node->id] = CanMove(node);
      ForEachProducer(*node, [&](Endpoint producer) {
        const bool stays_inside = can_move[node->id] && conditions.Of(*node) == conditions.Of(*producer.node);
        const int rise = can_move[producer.node->id] && !stays_inside ? 1 : 0;
        levels[node->id] = std::max(levels[node->id], levels[producer.node->id] + rise);
      });
      if (can_move[node->id]) parts[{levels[node->id], conditions.Of(*node)}].push_back(node);
    }
    std::vector<std::vector<Node*>> list;
    list.reserve(parts.size());
    for (auto& entry : parts) list.push_back(std::move(entry.second));
    return list;
  }

  void AddNodeFor(const std::string& name, const std::vector<Node*>& part, const Piece& piece) {
    AttrList input_types;
    AttrList output_types;
    for (const Endpoint input : piece.inputs()) input_types.types.push_back(facts_.TypeOf(input));
    for (const Endpoint output : piece.outputs()) output_types.types.push_back(facts_.TypeOf(output));
    Node* offloaded =
        graph_.Add(name, "_RunnelOffloaded", piece.inputs(), {{"Tin", input_types}, {"Tout", output_types}});
    for (int port = 0; const Endpoint output : piece.outputs())
      new_values_[KeyOf(output)] = {offloaded, port++};
    for (Node* node : part) {
      placements_[node->id].has_moved = true;
      new_nodes_[node] = offloaded;
      offloaded->controls.insert(offloaded->controls.end(), node->controls.begin(), node->controls.end());
      for (const Endpoint input : node->inputs) {
        if (IsConstant(*input.node))
          offloaded->controls.insert(offloaded->controls.end(), input.node->controls.begin(),
                                     input.node->controls.end());
      }
    }
  }

  void Rewire() {
    const auto redirect = [&](std::vector<Node*>& nodes, const Node* self) {
      std::set<const Node*> seen{self};
      for (Node*& node : nodes) {
        if (const auto found = new_nodes_.find(node); found != new_nodes_.end()) node = found->second;
      }
      std::erase_if(nodes, [&](const Node* node) { return !seen.insert(node).second; });
    };
    for (Node* node : graph_.nodes()) {
      for (Endpoint& input : node->inputs) {
        if (const auto found = new_values_.find(KeyOf(input)); found != new_values_.end())
          input = found->second;
      }
      redirect(node->controls, node);
    }
    redirect(graph_.targets, nullptr);
  }

  Graph& graph_;
  const GraphFacts facts_;
  const std::vector<Node*> order_;
  const std::vector<std::vector<Use>> uses_;
  std::vector<NodePlacement> placements_;
  std::map<std::pair<int, int>, Endpoint> new_values_;
  std::map<const Node*, Node*> new_nodes_;
};

}  // namespace

std::vector<NodePlacement> Offload(Graph& graph, const std::vector<PartialShape>& arguments,
                                   const std::shared_ptr<const Destination>& destination,
                                   const Device& host) {
  return Offloader(graph, arguments).Run(destination, host);
}

}  // namespace runnel
