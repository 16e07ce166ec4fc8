#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/patch/waits.h"

namespace runnel {
namespace {

// A node's edges are copied to several users only if they are few, and moved to its one user up to a limit.
constexpr size_t kMostCopiedEdges = 2;
constexpr size_t kMostMovedEdges = 64;

// A control edge from a Switch says nothing of the branch, so one from an Identity of it stands in.
bool AnchorsBranch(const Node& node) { return node.op == "Identity" && IsSwitch(*node.inputs[0].node); }

void StopUnreadWork(Editor& editor, Node& node) {
  if (editor.DataUses(node) > 0 || editor.IsTarget(node) || node.inputs.empty() || AnchorsBranch(node))
    return;
  if (editor.traits(node).is_pure) Patch(editor, node, "compute nothing that is not read").Become("NoOp", {});
}

class Rewiring {
 public:
  Rewiring(Editor& editor, Node& node) : editor_(editor), node_(node), inputs_(node.inputs) {}

  void Propose() {
    for (Node* control : node_.controls) Await(control);
    for (Endpoint& input : inputs_) SkipIdentity(input);
    std::ranges::sort(controls_, {}, &Node::id);
    controls_.erase(std::unique(controls_.begin(), controls_.end()), controls_.end());
    if (!controls_.empty() && !ReadsRemoteRef()) {
      const Arrived arrived(inputs_, controls_, false);
      const Arrived through_inputs(inputs_, {});
      std::erase_if(controls_, [&](Node* control) {
        const bool is_bare_anchor = AnchorsBranch(*control) && control->controls.empty();
        return arrived.Has({control, kControlPort}) ||
               (is_bare_anchor && through_inputs.Has(control->inputs[0]));
      });
    }
    std::vector<Node*> old_controls = node_.controls;
    std::ranges::sort(old_controls, {}, &Node::id);
    if (inputs_ == node_.inputs && controls_ == old_controls) return;
    Patch(editor_, node_, "trim dependencies").Rewire(std::move(inputs_), std::move(controls_));
  }

 private:
  bool IsWorthSkipping(const Node& node) const {
    const size_t edges = node.controls.size();
    const bool has_one_user =
        !editor_.IsTarget(node) && editor_.DataUses(node) + editor_.ControlUses(node) == 1;
    return editor_.traits(node).is_pure && edges <= (has_one_user ? kMostMovedEdges : kMostCopiedEdges);
  }

  void Await(Node* control) {
    const Traits& traits = editor_.traits(*control);
    if (control->op == "_Arg" && traits.is_free) return;
    const bool does_no_work = control->inputs.empty() && (traits.op.identity || traits.op.constant);
    // One edge between two devices is cheaper than those that it stands for.
    const bool gathers = control->device != node_.device && control->controls.size() > 1;
    if (does_no_work && !gathers && IsWorthSkipping(*control)) {
      controls_.insert(controls_.end(), control->controls.begin(), control->controls.end());
    } else {
      controls_.push_back(control);
    }
  }

  void SkipIdentity(Endpoint& input) {
    const Node& identity = *input.node;
    if (identity.op != "Identity" || identity.controls.empty() || !IsWorthSkipping(identity)) return;
    const Endpoint source = identity.inputs[0];
    const Traits& traits = editor_.traits(*source.node);
    if (!traits.is_known || traits.types.outputs[source.port].is_ref || identity.device != node_.device ||
        source.node->device != node_.device) {
      return;
    }
    controls_.insert(controls_.end(), identity.controls.begin(), identity.controls.end());
    input = source;
  }

  // The partitioner delays such a read by the node's own control edges.
  bool ReadsRemoteRef() const {
    return std::ranges::any_of(inputs_, [&](Endpoint input) {
      return input.node->device != node_.device && editor_.traits(*input.node).is_volatile;
    });
  }

  Editor& editor_;
  Node& node_;
  std::vector<Endpoint> inputs_;
  std::vector<Node*> controls_;
};

}  // namespace

void TrimDependencies(Editor& editor, const PassOptions& /*options*/) {
  editor.SweepBackwards([&](Node& node) { StopUnreadWork(editor, node); });
  editor.Sweep([&](Node& node) {
    // A fetch has no control edges.
    const bool may_change = !node.controls.empty() || std::ranges::any_of(node.inputs, [](Endpoint input) {
      return input.node->op == "Identity";
    });
    if (may_change && NeedsAllEdges(node) && node.op != "_Retval") Rewiring(editor, node).Propose();
    if (node.op == "Identity") Patch(editor, node, "skip an Identity").Forward(node.inputs);
  });
}

}  // namespace runnel
