#include "compiler/partition/offload.h"

#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <set>

#include "base/log.h"
#include "compiler/partition/destination.h"
#include "compiler/partition/subgraph.h"
#include "compiler/place/placement_log.h"
#include "graph/device_name.h"
#include "graph/edges.h"
#include "graph/replace.h"
#include "graph/shapes/infer.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

// Numbers the conditions under which nodes run. Nodes with the same one are in one frame, are dead together,
// and wait for the same things, so they may run as one. Zero is "in every step, at once".
class Conditions {
 public:
  explicit Conditions(const Graph& graph) : of_nodes_(graph.size()) {}

  int Of(const Node& node) const { return of_nodes_[node.id]; }

  // Producers come first.
  void Add(const Node& node) {
    std::set<int> parts;
    ForEachEdge(node, [&](Endpoint producer) { parts.insert(OfOutput(producer)); });
    parts.erase(0);
    of_nodes_[node.id] = parts.size() > 1 ? AllOf(parts) : parts.empty() ? 0 : *parts.begin();
  }

 private:
  using Key = std::pair<std::string, std::vector<int>>;

  static bool MayWait(const Node& node) {
    const Signature* signature = AllOps().FindSignature(node.op);
    return IsTransfer(node) ||
           (signature->is_stateful && !node.inputs.empty() && !signature->traits.transient);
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
    if (IsSwitch(node)) {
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
  Offloader(Graph& graph, const std::vector<PartialShape>& arguments, const Device& device)
      : graph_(graph),
        device_(device),
        destination_(*device.destination),
        cutter_(graph, CheckGraph(graph, AllOps())),
        shapes_(graph, AllOps(), {arguments}),
        order_(TopologicalOrder(graph)),
        verdicts_(graph.size()) {}

  void Run() {
    for (Node* node : order_) Judge(*node);
    for (const auto& part : FindParts()) {
      if (std::ranges::any_of(part.second, [&](const Node* node) { return verdicts_[node->id].does_work; }))
        Move(part.second);
    }
    Report();
    ReplaceNodes(graph_, replacements_);
  }

 private:
  struct Verdict {
    // Its outputs follow from constants and from the shapes of tensors.
    bool follows_from_shapes = false;
    bool does_work = false;
    bool can_move = false;
    // For a node that does work and cannot move.
    std::string why_not;
  };
  // A level and a condition.
  using PartKey = std::pair<int, int>;

  bool CanMove(const Node* node) const { return verdicts_[node->id].can_move; }

  // Producers come first.
  void Judge(Node& node) {
    shapes_.Update(node);
    if (const auto* expected = std::get_if<PartialShape>(node.attrs.Find(kExpectedShape)))
      shapes_.Refine({&node}, *expected);
    Verdict& verdict = verdicts_[node.id];
    const Signature& signature = *AllOps().FindSignature(node.op);
    const OpTraits& traits = signature.traits;
    const bool may_vary = signature.is_stateful || node.inputs.empty() || IsOp(node, "Merge") ||
                          (IsOp(node, "Enter") && !node.attrs.Bool("is_constant"));
    const auto follows = [&](Endpoint input) { return verdicts_[input.node->id].follows_from_shapes; };
    verdict.follows_from_shapes =
        traits.constant || traits.reads_shape || (!may_vary && std::ranges::all_of(node.inputs, follows));
    const bool is_port = node.op == "_Arg" || node.op == "_Retval" || IsTransfer(node);
    verdict.does_work = !is_port && !traits.identity && !traits.reshapes && !verdict.follows_from_shapes;
    const auto is_control = [](Use use) { return use.input == Use::kControl; };
    if (traits.constant || is_port || std::ranges::all_of(cutter_.UsesOf(node), is_control)) return;

    Subgraph alone = cutter_.Cut(std::array{&node});
    std::vector<PartialShape> input_shapes(alone.inputs.size());
    std::ranges::transform(alone.inputs, input_shapes.begin(),
                           [&](Endpoint input) { return shapes_.Of(input).shape; });
    const Status status = Capture([&] { destination_.Check(std::move(alone.graph), input_shapes); });
    verdict.can_move = status.ok();
    if (verdict.does_work)
      verdict.why_not = std::string(absl::StripPrefix(status.message(), Cat(node, ": ")));
  }

  // A node's level rises whenever a path to it leaves a part. A part is all the nodes that can move with one
  // level and one condition, so no path leaves it and comes back.
  std::map<PartKey, std::vector<Node*>> FindParts() const {
    Conditions conditions(graph_);
    std::vector<PartKey> keys(graph_.size());
    for (const Node* node : order_) {
      conditions.Add(*node);
      int level = 0;
      ForEachEdge(*node, [&](Endpoint producer) {
        const bool stays_inside = CanMove(node) && conditions.Of(*node) == conditions.Of(*producer.node);
        const int rise = CanMove(producer.node) && !stays_inside ? 1 : 0;
        level = std::max(level, keys[producer.node->id].first + rise);
      });
      keys[node->id] = {level, conditions.Of(*node)};
    }
    // A node that only one part reads joins that part, whatever its own condition. So a network stays whole
    // even if each layer's weights come from a _Recv of their own.
    for (auto node = order_.rbegin(); node != order_.rend(); ++node) {
      const std::vector<Use>& uses = cutter_.UsesOf(**node);
      const auto is_with_first = [&](Use use) {
        return CanMove(use.consumer) && keys[use.consumer->id] == keys[uses[0].consumer->id];
      };
      if (CanMove(*node) && std::ranges::all_of(uses, is_with_first) && !cutter_.IsTarget(**node))
        keys[(*node)->id] = keys[uses[0].consumer->id];
    }
    std::map<PartKey, std::vector<Node*>> parts;
    for (Node* node : order_) {
      if (CanMove(node)) parts[keys[node->id]].push_back(node);
    }
    return parts;
  }

  void Move(const std::vector<Node*>& nodes) {
    // The name is a key among a session's resources, which all its graphs share.
    static std::atomic<int64_t> count = 0;
    Subgraph part = cutter_.Cut(nodes);
    const auto types_of = [&](const std::vector<Endpoint>& values) {
      AttrList list;
      for (const Endpoint value : values) list.types.push_back(cutter_.TypeOf(value));
      return list;
    };
    Node* offloaded = graph_.Add(Cat("offloaded_", count++), "_RunnelOffloaded", part.inputs,
                                 {{"Tin", types_of(part.inputs)}, {"Tout", types_of(part.outputs)}});
    offloaded->device = nodes[0]->device;
    offloaded->controls = part.controls;
    // A port that does not leave the part is read only by nodes that are about to be pruned.
    for (const Node* node : nodes)
      replacements_[node] = {std::vector(cutter_.OutputsOf(*node).size(), Endpoint{offloaded}), offloaded};
    for (int port = 0; const Endpoint output : part.outputs)
      replacements_[output.node].outputs[output.port] = {offloaded, port++};
    device_.Named(offloaded->device)
        .session_resources->Slot(OffloadedPart::kContainer, offloaded->name)
        ->SetIfEmpty(destination_.Take(std::move(part.graph)));
  }

  // Work that stays on the host is never left unsaid.
  void Report() const {
    const std::string accelerator =
        Cat(TaskOfDevice(device_.name), "/device:", destination_.device_type(), ":0");
    int stayed = 0;
    for (Node* node : order_) {
      const std::string& why_not = verdicts_[node->id].why_not;
      stayed += why_not.empty() ? 0 : 1;
      if (!destination_.logs_placement || ConstantValue({node}) != nullptr) continue;
      const std::string& host = device_.Named(node->device).name;
      LogPlacement(node->name, node->op,
                   replacements_.contains(node) ? accelerator
                   : why_not.empty()            ? host
                                                : Cat(host, " (", why_not, ")"));
    }
    if (!replacements_.empty() && stayed == 0) return;
    (replacements_.empty() ? LogWarning : LogInfo)(
        Cat("nodes on ", destination_.device_type(), ": ", replacements_.size(),
            "; nodes that must stay on the host: ", stayed,
            destination_.logs_placement ? "" : " (log_device_placement lists them)"));
  }

  Graph& graph_;
  const Device& device_;
  const Destination& destination_;
  const Cutter cutter_;
  // These only decide what moves. A part is compiled for the shapes that a step really brings.
  ShapeInference shapes_;
  const std::vector<Node*> order_;
  std::vector<Verdict> verdicts_;  // By node id.
  std::map<const Node*, NodeReplacement> replacements_;
};

}  // namespace

void Offload(Graph& graph, const std::vector<PartialShape>& arguments, const Device& device) {
  Offloader(graph, arguments, device).Run();
}

}  // namespace runnel
