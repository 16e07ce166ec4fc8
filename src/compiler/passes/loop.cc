#include <absl/container/flat_hash_set.h>

#include "compiler/passes/passes.h"

namespace runnel {
namespace {

// The pushes onto a stack, if nothing else is done with it.
std::vector<Node*> UnpoppedPushes(const Editor& editor, const Node& stack,
                                  const std::vector<std::vector<Use>>& uses) {
  std::vector<Node*> pushes;
  for (std::vector<const Node*> carriers{&stack}; !carriers.empty();) {
    const Node& carrier = *carriers.back();
    carriers.pop_back();
    for (const Use use : uses[carrier.id]) {
      if (use.input == Use::kControl || !editor.IsNeeded(*use.consumer)) continue;
      if (use.consumer->op == "StackPushV2" && use.input == 0) {
        pushes.push_back(use.consumer);
      } else if (editor.traits(*use.consumer).op.forwards) {
        carriers.push_back(use.consumer);
      } else {
        return {};
      }
    }
  }
  return pushes;
}

// A loop saves values for its gradient even in a step that does not need the gradient.
void DropUnpoppedPushes(Editor& editor) {
  std::vector<const Node*> stacks;
  editor.Sweep([&](Node& node) {
    if (node.op == "StackV2") stacks.push_back(&node);
  });
  if (stacks.empty()) return;
  const std::vector<std::vector<Use>> uses = FindUses(editor.graph());
  absl::flat_hash_set<const Node*> idle;
  for (const Node* stack : stacks) {
    for (const Node* push : UnpoppedPushes(editor, *stack, uses)) idle.insert(push);
  }
  editor.Sweep([&](Node& node) {
    if (idle.contains(&node))
      Patch(editor, node, "drop a push that is never popped").Discarding().Forward(node.inputs[1]);
  });
}

}  // namespace

void OptimizeLoops(Editor& editor, const PassOptions& options) {
  RemoveDeadBranches(editor);
  DropUnpoppedPushes(editor);
  HoistInvariants(editor, options.is_aggressive);
}

}  // namespace runnel
