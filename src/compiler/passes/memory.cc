#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <numeric>

#include "compiler/passes/passes.h"
#include "compiler/passes/values.h"

namespace runnel {
namespace {

constexpr double kHugeSumBytes = 1 << 30;

// Gives the gradient its own copies of forward nodes, so that their results need not be kept until then.
class Recomputer {
 public:
  Recomputer(Editor& editor, const RewriteConfig& config) : editor_(editor), config_(config) {}

  void Run() {
    editor_.Sweep([&](Node& node) {
      order_.push_back(&node);
      if (IsCandidate(node)) groups_[&node] = &node;
    });
    DropUnprofitableGroups();
    // The first reader to ask for a copy sets when it runs, and no later one can be behind that moment.
    for (Node* node : order_) {
      if (editor_.IsNeeded(*node) && ReadsLate(*node)) Redirect(*node);
    }
  }

 private:
  bool InGradient(const Node& node) const { return IsInScope(node.name, config_.gradient_scope); }

  // A copy that waited for a node which is dead, or in a loop, could not serve every reader.
  bool AlwaysRunsOnce(const Node& node) const {
    const Traits& traits = editor_.traits(node);
    return traits.is_known && !traits.may_be_dead && traits.loop_depth == 0;
  }

  // The planner reads a shape as soon as its tensor is there.
  bool ReadsLate(const Node& node) const {
    return InGradient(node) && AlwaysRunsOnce(node) && !editor_.traits(node).op.reads_shape &&
           node.op != "_Retval";
  }

  static bool IsHinted(const Node& node) { return node.attrs.Has("_recompute_hint"); }

  // By the time of the copy, a ref variable may hold its next value.
  bool IsCandidate(const Node& node) const {
    const Traits& traits = editor_.traits(node);
    const bool is_wanted =
        IsHinted(node) ||
        (config_.recomputing == RewriteConfig::Recomputing::kHintedAndCheap && traits.op.cheap);
    return is_wanted && traits.is_pure && !node.inputs.empty() && AlwaysRunsOnce(node) && !InGradient(node) &&
           (IsHinted(node) || !traits.reads_volatile);
  }

  const Node* GroupOf(const Node* node) {
    while (groups_[node] != node) node = groups_[node] = groups_[groups_[node]];
    return node;
  }

  // Constants, feeds and variables take their room anyway.
  bool TakesRoom(const Node& node) const {
    return !node.inputs.empty() && node.op != "ReadVariableOp" && !editor_.traits(node).is_volatile;
  }

  // Adjacent candidates form a group, which must not keep more tensors alive than it frees.
  void DropUnprofitableGroups() {
    absl::flat_hash_set<const Node*> kept;
    for (const Node* node : order_) {
      for (const Endpoint input : node->inputs) {
        if (ReadsLate(*node)) kept.insert(input.node);
        if (!groups_.contains(node) || !groups_.contains(input.node)) continue;
        const Node* leader = GroupOf(input.node);
        groups_[GroupOf(node)] = leader;
      }
    }
    absl::flat_hash_map<const Node*, int> gains;
    absl::flat_hash_set<const Node*> copied;
    for (auto node = order_.rbegin(); node != order_.rend(); ++node) {
      if (!groups_.contains(*node) || !(kept.contains(*node) || copied.contains(*node))) continue;
      int& gain = gains[GroupOf(*node)];
      gain += kept.contains(*node) ? 1 : 0;
      for (const Endpoint input : (*node)->inputs) {
        if (groups_.contains(input.node)) {
          copied.insert(input.node);
        } else if (TakesRoom(*input.node) && kept.insert(input.node).second) {
          --gain;
        }
      }
    }
    for (const Node* node : order_) {
      if (groups_.contains(node) && (IsHinted(*node) || gains[GroupOf(node)] >= 0)) chosen_.insert(node);
    }
  }

  void Redirect(Node& reader) {
    if (std::ranges::none_of(reader.inputs, [&](Endpoint input) { return chosen_.contains(input.node); }))
      return;
    Patch patch(editor_, reader, "recompute");
    std::vector<Node*> triggers;
    ForEachEdge(reader, [&](Endpoint edge) {
      if (InGradient(*edge.node) && edge.node->op != "Const") triggers.push_back(edge.node);
    });
    std::vector<Endpoint> inputs = reader.inputs;
    fresh_.clear();
    for (Endpoint& input : inputs) {
      if (chosen_.contains(input.node)) input.node = CopyOf(*input.node, patch, triggers);
    }
    if (patch.Rewire(std::move(inputs), reader.controls)) return;
    for (const Node* original : fresh_) copies_.erase(original);
  }

  Node* CopyOf(const Node& wanted, Patch& patch, const std::vector<Node*>& triggers) {
    for (std::vector<const Node*> pending{&wanted}; !pending.empty();) {
      const Node& original = *pending.back();
      std::vector<Endpoint> inputs = original.inputs;
      const size_t waiting = pending.size();
      for (Endpoint& input : inputs) {
        if (!chosen_.contains(input.node) || copies_.contains(&original)) continue;
        const auto copy = copies_.find(input.node);
        copy != copies_.end() ? void(input.node = copy->second) : pending.push_back(input.node);
      }
      if (pending.size() > waiting) continue;
      pending.pop_back();
      if (copies_.contains(&original)) continue;
      std::vector<Node*> controls = original.controls;
      controls.insert(controls.end(), triggers.begin(), triggers.end());
      Node* copy = patch.AddAfter(std::move(controls), original.op, std::move(inputs), original.attrs).node;
      copy->name = "Recomputed/" + original.name;
      copy->device = original.device;
      copies_[&original] = copy;
      fresh_.push_back(&original);
    }
    return copies_[&wanted];
  }

  Editor& editor_;
  const RewriteConfig& config_;
  std::vector<Node*> order_;
  absl::flat_hash_map<const Node*, const Node*> groups_;  // A union-find forest of the candidates.
  absl::flat_hash_set<const Node*> chosen_;
  absl::flat_hash_map<const Node*, Node*> copies_;
  std::vector<const Node*> fresh_;  // Copied for the patch in hand.
};

// Splits a huge AddN, so that each term is added and freed as soon as it is computed.
void SplitSum(Editor& editor, Node& sum, RewriteConfig::SplittingSums when) {
  if (sum.op != "AddN" || sum.inputs.size() < 3 || !IsPlain(sum.attrs.Type("T"))) return;
  const std::vector<int64_t>& sizes = editor.ShapeOf({&sum, 0}).dims;
  const double bytes = std::accumulate(
      sizes.begin(), sizes.end(), static_cast<double>(sum.inputs.size() * PlainSize(sum.attrs.Type("T"))),
      [](double product, int64_t size) { return product * static_cast<double>(std::max<int64_t>(size, 1)); });
  if (when == RewriteConfig::SplittingSums::kIfHuge && bytes < kHugeSumBytes) return;
  Patch patch(editor, sum, "add piece by piece");
  const Attrs attrs = {{"T", sum.attrs.Type("T")}};
  Endpoint partial = sum.inputs[0];
  for (size_t index = 1; index + 1 < sum.inputs.size(); ++index)
    partial = patch.Add("AddN", {partial, sum.inputs[index]}, attrs);
  patch.Become("AddN", {partial, sum.inputs.back()}, attrs);
}

}  // namespace

void SaveMemory(Editor& editor, const PassOptions& options) {
  const RewriteConfig& config = options.run.config;
  if (config.recomputing != RewriteConfig::Recomputing::kNothing) Recomputer(editor, config).Run();
  if (config.splitting_sums == RewriteConfig::SplittingSums::kNever) return;
  editor.Sweep([&](Node& node) { SplitSum(editor, node, config.splitting_sums); });
}

}  // namespace runnel
