#include "compiler/passes/passes.h"

namespace runnel {

// What no target needs is never imported, so only the ops that pass their input on are left to remove.
void PruneModel(Editor& editor, const PassOptions& /*options*/) {
  editor.Sweep([&](Node& node) {
    const bool joins_nothing = node.op == "IdentityN" && editor.traits(node).is_free &&
                               editor.DataUses(node) > 0 && !editor.IsTarget(node);
    if (joins_nothing ||
        IsOneOf(node.op, {"Identity", "StopGradient", "PreventGradient", "PlaceholderWithDefault"})) {
      Patch(editor, node, "skip an op that passes its input on").Forward(node.inputs);
    }
  });
}

}  // namespace runnel
