// Where a Switch has a constant predicate, the readers of the live side skip it and each Merge forgets the
// dead side. The dead nodes then go for want of uses, and any that a fetch needs are dead as before.
#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/passes/values.h"
#include "compiler/patch/waits.h"

namespace runnel {
namespace {

constexpr size_t kMostEffects = 8;

// The live nodes behind a dead one that follow side effects, and so must still run.
struct Debt {
  void Add(const Debt& other) {
    is_unknown |= other.is_unknown;
    for (Node* node : other.nodes) {
      if (std::ranges::find(nodes, node) == nodes.end()) nodes.push_back(node);
    }
    if (nodes.size() > kMostEffects) *this = {.is_unknown = true};
  }

  std::vector<Node*> nodes;
  bool is_unknown = false;
};

class BranchRemover {
 public:
  explicit BranchRemover(Editor& editor) : editor_(editor) {}

  void Visit(Node& node) {
    if (IsOp(node, "Merge")) return VisitMerge(node);
    if (!NeedsAllEdges(node)) return;
    bool is_dead = false;
    ForEachEdge(node, [&](Endpoint edge) { is_dead |= IsDead(edge); });
    if (is_dead) return MarkDead(node);
    SkipSwitches(node);
    if (node.op != "Switch" && node.op != "_SwitchN") return;
    const Tensor* choice = editor_.Value(node.inputs[1]);
    if (choice == nullptr || choice->rank() != 0) return;
    const int64_t port = node.op == "Switch" ? int{choice->scalar<bool>()} : choice->ToInt();
    const int64_t last = std::ssize(editor_.traits(node).types.outputs) - 1;
    live_ports_[&node] = static_cast<int>(port < 0 || port > last ? last : port);
  }

 private:
  bool IsDead(Endpoint edge) const {
    const auto live = live_ports_.find(edge.node);
    return dead_.contains(edge.node) ||
           (live != live_ports_.end() && edge.port != kControlPort && edge.port != live->second);
  }

  Debt DebtOf(Endpoint edge) const {
    if (const auto dead = dead_.find(edge.node); dead != dead_.end()) return dead->second;
    if (!editor_.traits(*edge.node).follows_effect) return {};
    if (!live_ports_.contains(edge.node)) return {{edge.node}};
    Debt debt;
    ForEachEdge(*edge.node, [&](Endpoint further) {
      if (editor_.traits(*further.node).follows_effect) debt.Add({{further.node}});
    });
    return debt;
  }

  void MarkDead(const Node& node) {
    Debt debt;
    ForEachEdge(node, [&](Endpoint edge) {
      if (!IsOp(*edge.node, "NextIteration")) debt.Add(DebtOf(edge));
    });
    dead_[&node] = std::move(debt);
  }

  // The reader keeps waiting for whatever the Switch waited for.
  void SkipSwitches(Node& node) {
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const Node& source = *node.inputs[index].node;
      // A loop ends through its Switch.
      if (!live_ports_.contains(&source) || IsDead(node.inputs[index]) || IsOp(node, "Exit")) continue;
      Patch patch(editor_, node, "skip a Switch with a constant predicate");
      std::vector<Endpoint> inputs = node.inputs;
      const std::optional<Endpoint> value = patch.Through(source, 0);
      if (!value) continue;
      inputs[index] = *value;
      patch.Discarding().Rewire(std::move(inputs), node.controls);
    }
  }

  void VisitMerge(Node& merge) {
    std::vector<Endpoint> live;
    Debt debt;
    bool is_loop = false;
    for (const Endpoint input : merge.inputs) {
      if (IsOp(*input.node, "NextIteration")) {
        is_loop = true;
      } else if (IsDead(input)) {
        debt.Add(DebtOf(input));
      } else {
        live.push_back(input);
      }
    }
    if (live.empty()) return MarkDead(merge);
    if (is_loop) return;
    SkipSwitches(merge);
    if (live.size() != 1 || merge.op != "Merge" || !merge.controls.empty()) return;
    const auto position = std::ranges::find_if(merge.inputs, [&](Endpoint input) { return !IsDead(input); });
    if (!IsPaid(debt, *position)) return;
    Patch patch(editor_, merge, "drop a dead branch");
    const Tensor index = Tensor::Scalar(static_cast<int32_t>(position - merge.inputs.begin()));
    const Endpoint value = patch.Add("Identity", {*position});
    patch.Discarding().Forward(
        {*position, patch.AddAfter({value.node}, "Const", {}, {{"dtype", DType::kInt32}, {"value", index}})});
  }

  bool IsPaid(const Debt& debt, Endpoint live) const {
    if (debt.nodes.empty()) return !debt.is_unknown;
    const Arrived arrived(std::span(&live, 1), {});
    return !debt.is_unknown && std::ranges::all_of(debt.nodes, [&](Node* node) {
      return arrived.Has({node, kControlPort});
    });
  }

  Editor& editor_;
  absl::flat_hash_map<const Node*, int> live_ports_;
  absl::flat_hash_map<const Node*, Debt> dead_;
};

}  // namespace

void RemoveDeadBranches(Editor& editor) {
  BranchRemover remover(editor);
  editor.Sweep([&](Node& node) { remover.Visit(node); });
}

}  // namespace runnel
