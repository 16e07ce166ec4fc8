// Groups of float ops that work row by row: elementwise chains, layer norm, GELU, softmax and recurrent
// cells. Every output of a group depends on all its inputs, so no output comes later, or is dead more often,
// than it was.

#include <algorithm>

#include "compiler/channel_affine.h"
#include "compiler/fuse/fusions.h"
#include "ops/fused/row_step.h"

namespace runnel {
namespace {

constexpr size_t kMostMembers = 64;
constexpr int kNone = -1;

struct Group {
  // Producers first.
  std::vector<Node*> members;
  std::vector<Node*> outputs;
};

template <class T>
int64_t IndexOf(const std::vector<T>& list, const T& item) {
  return std::ranges::find(list, item) - list.begin();
}

template <class T>
bool Contains(const std::vector<T>& list, const T& item) {
  return IndexOf(list, item) < std::ssize(list);
}

class RowFusion {
 public:
  explicit RowFusion(Editor& editor)
      : editor_(editor),
        uses_(editor.ListUses()),
        operands_(uses_.size()),
        is_inlined_(operands_.size()),
        group_of_(operands_.size(), kNone) {}

  void Run() {
    std::vector<Node*> order;
    editor_.Sweep([&](Node& node) { order.push_back(&node); });
    for (Node* node : order) operands_[node->id] = CountOperands(*node);
    for (Node* node : order) is_inlined_[node->id] = IsSplitToInline(*node);
    for (auto node = order.rbegin(); node != order.rend(); ++node) {
      if (operands_[(*node)->id] > 0) Join(**node);
    }
    for (Group& group : groups_) std::ranges::reverse(group.members);
    for (auto group = groups_.rbegin(); group != groups_.rend(); ++group) MergeIntoProducer(*group);
    for (const Group& group : groups_) Emit(group);
  }

 private:
  bool IsLastAxis(Endpoint axis, Endpoint of) const {
    const std::optional<int64_t> value = ConstantInt(axis);
    const std::optional<int> rank = RankOf(editor_, of);
    return value == -1 || (rank && value == *rank - 1);
  }

  // A slice that is one of several equal parts of the last axis does what a Split does.
  std::optional<std::pair<int64_t, int64_t>> PartTakenBy(const Node& node) const {
    const std::optional<ChannelSlice> slice = ChannelSliceOf(editor_, node);
    if (!slice || node.attrs.Type("T") != DType::kFloat || !RowStep::For("Split")) return std::nullopt;
    const int64_t channels = editor_.ShapeOf(node.inputs[0]).dims.back();
    if (slice->first % slice->count != 0 || channels % slice->count != 0) return std::nullopt;
    return std::pair(slice->first / slice->count, channels / slice->count);
  }

  // Zero if it is no row step. Scalars are quicker in the executor.
  int CountOperands(Node& node) const {
    if (PartTakenBy(node)) return 1;
    const std::optional<RowStep> step = RowStep::For(node.op);
    if (!step || node.op == "Split" || node.attrs.Type("T") != DType::kFloat ||
        RankOf(editor_, {&node, 0}) == 0 || !HasChannelsLast(node)) {
      return 0;
    }
    if (step->is_binary()) return 2;
    return node.inputs.size() == 1 ||
                   (node.attrs.Bool("keep_dims") && IsLastAxis(node.inputs[1], node.inputs[0]))
               ? 1
               : 0;
  }

  // Its readers will each take their part of its input, which therefore must not be a variable's storage.
  bool IsSplitToInline(const Node& node) const {
    if (node.op != "Split" || editor_.IsTarget(node) || !IsLastAxis(node.inputs[0], node.inputs[1]))
      return false;
    const Node& source = *node.inputs[1].node;
    const auto is_step = [&](const Use& use) {
      return use.input != Use::kControl && use.input < operands_[use.consumer->id] &&
             use.consumer->device == node.device;
    };
    return std::ranges::all_of(uses_[node.id], is_step) &&
           (operands_[source.id] > 0 || source.op == "MatMul" || source.op.starts_with("_Runnel"));
  }

  // An operand of lower rank would be computed again for each block of rows.
  bool MayJoin(Node& node, const Use& use) const {
    const std::optional<int> rank = RankOf(editor_, {&node, 0});
    return use.input != Use::kControl && use.consumer->device == node.device &&
           (!rank || *rank >= RankOf(editor_, {use.consumer, 0}).value_or(0));
  }

  void Join(Node& node) {
    const std::vector<Use>& uses = uses_[node.id];
    int group = uses.empty() || editor_.IsTarget(node) ? kNone : group_of_[uses[0].consumer->id];
    const auto is_inside = [&](const Use& use) {
      return group_of_[use.consumer->id] == group && MayJoin(node, use);
    };
    if (group == kNone || groups_[group].members.size() == kMostMembers ||
        !std::ranges::all_of(uses, is_inside)) {
      group = static_cast<int>(groups_.size());
      groups_.push_back({.outputs = {&node}});
    }
    group_of_[node.id] = group;
    groups_[group].members.push_back(&node);
  }

  std::vector<Node*> SplitsOf(const Group& group) const {
    std::vector<Node*> splits;
    for (const Node* member : group.members) {
      for (const Endpoint input : member->inputs) {
        if (is_inlined_[input.node->id] && !Contains(splits, input.node)) splits.push_back(input.node);
      }
    }
    return splits;
  }

  // The edges from outside that it waits for. A constant stands for its own control edges.
  std::vector<Endpoint> WaitsOf(const Group& group) const {
    std::vector<Node*> nodes = SplitsOf(group);
    nodes.insert(nodes.end(), group.members.begin(), group.members.end());
    std::vector<Endpoint> waits;
    const auto add_controls = [&](const Node& node) {
      for (Node* control : node.controls) waits.push_back({control, kNone});
    };
    for (const Node* node : nodes) {
      add_controls(*node);
      for (const Endpoint input : node->inputs) {
        if (input.node->op == "Const") {
          add_controls(*input.node);
        } else if (!Contains(nodes, input.node)) {
          waits.push_back(input);
        }
      }
    }
    return waits;
  }

  // A recurrent cell's output follows from its new state and the gates that made that.
  void MergeIntoProducer(Group& group) {
    const std::vector<Node*> splits = SplitsOf(group);
    if (splits.empty()) return;
    const std::vector<Endpoint> waits = WaitsOf(group);
    for (const Endpoint wait : waits) {
      if (wait.port == kNone || group_of_[wait.node->id] == kNone) continue;
      const int index = group_of_[wait.node->id];
      Group& producer = groups_[index];
      const std::vector<Endpoint> met = WaitsOf(producer);
      const auto is_met = [&](Endpoint other) { return other == wait || Contains(met, other); };
      if (wait.node->device != group.outputs[0]->device || producer.members.size() > kMostMembers ||
          !Contains(SplitsOf(producer), splits[0]) || !std::ranges::all_of(waits, is_met)) {
        continue;
      }
      for (Node* member : group.members) group_of_[member->id] = index;
      producer.members.insert(producer.members.end(), group.members.begin(), group.members.end());
      producer.outputs.insert(producer.outputs.end(), group.outputs.begin(), group.outputs.end());
      group = {};
      return;
    }
  }

  void Emit(const Group& group) {
    std::vector<Node*> parts = SplitsOf(group);
    parts.insert(parts.end(), group.members.begin(), group.members.end());
    if (parts.size() < 2) return;
    std::vector<Endpoint> inputs;
    std::vector<Endpoint> steps;
    const auto need = [&](Endpoint value) {
      if (!Contains(steps, value) && !Contains(inputs, value)) inputs.push_back(value);
    };
    for (Node* member : group.members) {
      for (const Endpoint operand : std::span(member->inputs).first(operands_[member->id])) {
        if (is_inlined_[operand.node->id] && !Contains(steps, operand)) {
          need(operand.node->inputs[1]);
          steps.push_back(operand);
        }
        need(operand);
      }
      steps.push_back({member, 0});
    }
    Attrs attrs = Describe(inputs, steps, group.outputs);
    Patch(editor_, *group.outputs[0], "fuse a row program")
        .Fuse(parts, "_RunnelRows", std::move(inputs), std::move(attrs), std::span(group.outputs).subspan(1));
  }

  Attrs Describe(const std::vector<Endpoint>& inputs, const std::vector<Endpoint>& steps,
                 const std::vector<Node*>& outputs) const {
    const auto number = [&](Endpoint value) {
      return Contains(inputs, value) ? IndexOf(inputs, value) : std::ssize(inputs) + IndexOf(steps, value);
    };
    AttrList ops;
    AttrList names;
    AttrList operands;
    AttrList results;
    for (const auto& [node, port] : steps) {
      const auto part = PartTakenBy(*node);
      ops.strings.push_back(part ? "Split" : node->op);
      names.strings.push_back(node->name);
      if (part) {
        operands.ints.insert(operands.ints.end(), {number(node->inputs[0]), part->first, part->second});
      } else if (node->op == "Split") {
        operands.ints.insert(operands.ints.end(),
                             {number(node->inputs[1]), port, node->attrs.Int("num_split")});
      } else {
        operands.ints.insert(operands.ints.end(), {number(node->inputs[0]), number(node->inputs.back()), 0});
      }
    }
    for (Node* output : outputs) results.ints.push_back(IndexOf(steps, {output, 0}));
    return {{"N", std::ssize(inputs)}, {"M", std::ssize(outputs)}, {"ops", ops},
            {"names", names},          {"operands", operands},     {"results", results}};
  }

  Editor& editor_;
  const std::vector<std::vector<Use>> uses_;
  std::vector<int> operands_;  // These three by node id.
  std::vector<bool> is_inlined_;
  std::vector<int> group_of_;
  std::vector<Group> groups_;  // Consumers first.
};

}  // namespace

void FuseRows(Editor& editor) { RowFusion(editor).Run(); }

}  // namespace runnel
