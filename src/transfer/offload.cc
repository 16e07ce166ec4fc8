#include "transfer/offload.h"

#include <algorithm>
#include <map>
#include <set>

#include "ops/all_ops.h"
#include "transfer/lowering/lower.h"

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

  std::vector<NodePlacement> Run(const Destination& destination, const Device& host) && {
    std::vector<std::vector<Node*>> parts = FindParts();
    std::erase_if(parts, [](const std::vector<Node*>& part) {
      return std::ranges::all_of(part, [](const Node* node) { return OnlyPassesOn(*node); });
    });
    for (size_t index = 0; index < parts.size(); ++index) {
      const Border border = BorderOf(parts[index]);
      const std::string name = Cat("offloaded_", index);
      host.session_resources->Slot(OffloadedPart::kContainer, name)
          ->SetIfEmpty(destination.Load(
              CheckedTables(LowerToTables(parts[index], border.inputs, border.outputs, facts_))));
      AddNodeFor(name, parts[index], border);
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
  struct Border {
    std::vector<NamedEndpoint> inputs;
    std::vector<NamedEndpoint> outputs;
  };

  static std::pair<int, int> KeyOf(Endpoint value) { return {value.node->id, value.port}; }

  Border BorderOf(std::span<Node* const> part) const {
    const std::set<const Node*> members(part.begin(), part.end());
    std::set<std::pair<int, int>> seen;
    Border border;
    const auto note = [&](std::vector<NamedEndpoint>& side, std::string_view role, Endpoint value) {
      if (seen.insert(KeyOf(value)).second) side.push_back({Cat(role, side.size()), value});
    };
    for (const Node* node : part) {
      for (const Endpoint input : node->inputs) {
        if (!members.contains(input.node) && !IsConstant(*input.node)) note(border.inputs, "input_", input);
      }
      for (const Use use : uses_[node->id]) {
        if (use.input != Use::kControl && !members.contains(use.consumer))
          note(border.outputs, "output_", use.consumer->inputs[use.input]);
      }
    }
    return border;
  }

  bool CanMove(Node* node) {
    NodePlacement& placement = placements_[node->id] = {node->name, node->op};
    if (IsConstant(*node) ||
        std::ranges::all_of(uses_[node->id], [](Use use) { return use.input == Use::kControl; }))
      return false;
    const Status status = Capture([&] {
      const Border border = BorderOf({&node, 1});
      // The op is the better reason, if the device lacks it.
      if (!HasLowering(node->op)) throw Unimplemented("the device has no such op");
      LowerToTables({&node, 1}, border.inputs, border.outputs, facts_);
    });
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

  void AddNodeFor(const std::string& name, const std::vector<Node*>& part, const Border& border) {
    Node* offloaded = graph_.Add(name, "_Offloaded");
    AttrList input_types;
    AttrList output_types;
    AttrList shapes;
    for (const NamedEndpoint& input : border.inputs) {
      offloaded->inputs.push_back(input.value);
      input_types.types.push_back(facts_.TypeOf(input.value));
    }
    for (const NamedEndpoint& output : border.outputs) {
      new_values_[KeyOf(output.value)] = {offloaded, static_cast<int>(shapes.shapes.size())};
      output_types.types.push_back(facts_.TypeOf(output.value));
      shapes.shapes.emplace_back(facts_.ShapeOf(output.value));
    }
    offloaded->attrs = {{"Tin", input_types}, {"Tout", output_types}, {"shapes", shapes}};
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
                                   const Destination& destination, const Device& host) {
  return Offloader(graph, arguments).Run(destination, host);
}

}  // namespace runnel
