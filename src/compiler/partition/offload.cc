#include "compiler/partition/offload.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <set>

#include "compiler/partition/subgraph.h"
#include "graph/device_name.h"
#include "ops/all_ops.h"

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
    of_nodes_[node.id] = parts.size() > 1 ? AllOf(parts) : parts.empty() ? 0 : *parts.begin();
  }

 private:
  using Key = std::pair<std::string, std::vector<int>>;

  static bool MayWait(const Node& node) {
    const Signature* signature = AllOps().FindSignature(node.op);
    if (IsTransfer(node)) return true;
    return signature->is_stateful && !node.inputs.empty() && !node.op.starts_with("Random") &&
           !IsOneOf(node.op, {"ReadVariableOp", "ResourceGather", "TruncatedNormal", "Assert"});
  }

  int Intern(const Key& key) { return numbers_.try_emplace(key, std::ssize(numbers_) + 1).first->second; }

  // "a and (a and b)" is "a and b". Long lists stay nested, or a deep graph would take quadratic time.
  int AllOf(const std::set<int>& parts) {
    constexpr size_t kLongestList = 32;
    std::set<int> flat;
    for (const int part : parts) {
      const std::vector<int>& list = lists_.try_emplace(part, 1, part).first->second;
      flat.insert(list.begin(), list.end());
    }
    const int number = Intern({"all of", {flat.begin(), flat.end()}});
    if (flat.size() <= kLongestList) lists_.try_emplace(number, flat.begin(), flat.end());
    return number;
  }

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
  std::map<int, std::vector<int>> lists_;
};

class Offloader {
 public:
  Offloader(Graph& graph, const std::vector<PartialShape>& arguments, const Device& first,
            const Device& device)
      : graph_(graph), first_(first), device_(device), survey_(graph, arguments), placements_(graph.size()) {}

  std::vector<NodePlacement> Run() && {
    // A session's graphs share its resources.
    static std::atomic<int64_t> count = 0;
    DeviceName place = DeviceName::Parse(device_.name);
    place.type = device_.destination->device_type();
    for (const std::vector<Node*>& part : FindParts()) {
      if (std::ranges::none_of(part, [&](const Node* node) { return DoesWork(*node); })) continue;
      Piece piece(part, survey_);
      const std::string name = Cat("offloaded_", count++);
      AddNodeFor(name, part, piece);
      device_.session_resources->Slot(OffloadedPart::kContainer, name)
          ->SetIfEmpty(device_.destination->Take(std::move(piece), ToString(place)));
    }
    Rewire();
    std::vector<NodePlacement> in_order;
    for (const Node* node : survey_.order) {
      if (!IsConstant(*node)) in_order.push_back(std::move(placements_[node->id]));
    }
    Prune(graph_);
    return in_order;
  }

 private:
  static std::pair<int, int> KeyOf(Endpoint value) { return {value.node->id, value.port}; }

  bool DoesWork(const Node& node) const {
    return !OnlyPassesOn(node) && !survey_.follows_from_shapes[node.id];
  }

  bool CanMove(Node& node) {
    NodePlacement& placement = placements_[node.id] = {node.name, node.op};
    if (IsConstant(node) || &first_.Named(node.device) != &device_ ||
        std::ranges::all_of(survey_.uses[node.id], [](Use use) { return use.input == Use::kControl; }))
      return false;
    const Status status = Capture([&] { device_.destination->CheckNode(node, survey_); });
    if (!status.ok() && DoesWork(node)) {
      const std::string prefix = Cat(node, ": ");
      placement.why_not =
          ToStd(status.message()).substr(ToStd(status.message()).starts_with(prefix) ? prefix.size() : 0);
    }
    return status.ok();
  }

  // A node's level rises whenever a path to it leaves a part. A part is all the nodes that can move with one
  // level and one condition, so no path leaves it and comes back.
  std::vector<std::vector<Node*>> FindParts() {
    using Key = std::pair<int, int>;
    Conditions conditions(graph_);
    std::vector<bool>& can_move = survey_.can_move;
    std::vector<Key> keys(graph_.size());
    for (Node* node : survey_.order) {
      conditions.Add(*node);
      can_move[node->id] = CanMove(*node);
      int level = 0;
      ForEachProducer(*node, [&](Endpoint producer) {
        const bool stays_inside = can_move[node->id] && conditions.Of(*node) == conditions.Of(*producer.node);
        const int rise = can_move[producer.node->id] && !stays_inside ? 1 : 0;
        level = std::max(level, keys[producer.node->id].first + rise);
      });
      keys[node->id] = {level, conditions.Of(*node)};
    }
    // A node that only one part needs may as well wait for that part, and die with it. So a network stays
    // whole though each layer's weights arrive on their own.
    const std::set<const Node*> targets(graph_.targets.begin(), graph_.targets.end());
    for (auto node = survey_.order.rbegin(); node != survey_.order.rend(); ++node) {
      const std::vector<Use>& uses = survey_.uses[(*node)->id];
      const auto is_with_first = [&](Use use) {
        return can_move[use.consumer->id] && keys[use.consumer->id] == keys[uses[0].consumer->id];
      };
      if (can_move[(*node)->id] && std::ranges::all_of(uses, is_with_first) && !targets.contains(*node))
        keys[(*node)->id] = keys[uses[0].consumer->id];
    }
    std::map<Key, std::vector<Node*>> parts;
    for (Node* node : survey_.order) {
      if (can_move[node->id]) parts[keys[node->id]].push_back(node);
    }
    std::vector<std::vector<Node*>> list;
    list.reserve(parts.size());
    for (auto& entry : parts) list.push_back(std::move(entry.second));
    return list;
  }

  void AddNodeFor(const std::string& name, const std::vector<Node*>& part, const Piece& piece) {
    AttrList input_types;
    AttrList output_types;
    for (const Endpoint input : piece.inputs) input_types.types.push_back(survey_.facts.TypeOf(input));
    for (const Endpoint output : piece.outputs) output_types.types.push_back(survey_.facts.TypeOf(output));
    Node* offloaded =
        graph_.Add(name, "_RunnelOffloaded", piece.inputs, {{"Tin", input_types}, {"Tout", output_types}});
    offloaded->device = device_.name;
    for (int port = 0; const Endpoint output : piece.outputs)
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
  const Device& first_;
  const Device& device_;
  OffloadSurvey survey_;
  std::vector<NodePlacement> placements_;
  std::map<std::pair<int, int>, Endpoint> new_values_;
  std::map<const Node*, Node*> new_nodes_;
};

}  // namespace

OffloadSurvey::OffloadSurvey(Graph& graph, const std::vector<PartialShape>& arguments)
    : facts(graph, arguments),
      order(TopologicalOrder(graph)),
      uses(FindUses(graph)),
      follows_from_shapes(graph.size()),
      can_move(graph.size()) {
  for (const Node* node : order) {
    const bool may_vary = AllOps().FindSignature(node->op)->is_stateful || node->inputs.empty() ||
                          IsOp(*node, "Merge") || (IsOp(*node, "Enter") && !node->attrs.Bool("is_constant"));
    follows_from_shapes[node->id] = IsOneOf(node->op, {"Const", "Shape", "Size", "Rank"}) ||
                                    (!may_vary && std::ranges::all_of(node->inputs, [&](Endpoint input) {
                                      return follows_from_shapes[input.node->id];
                                    }));
  }
}

std::vector<NodePlacement> Offload(Graph& graph, const std::vector<PartialShape>& arguments,
                                   const Device& first, const Device& device) {
  return Offloader(graph, arguments, first, device).Run();
}

}  // namespace runnel
