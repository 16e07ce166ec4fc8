#include "compiler/passes/passes.h"

namespace runnel {

// What no target needs is never imported, so only the ops that pass their input on are left to remove.
void PruneModel(Editor& editor, const PassOptions& /*options*/) {
  editor.Sweep([&](Node& node) {
    const Traits& traits = editor.traits(node);
    if (!traits.op.identity || traits.op.routes || node.inputs.empty() || traits.types.outputs[0].is_ref)
      return;
    // An IdentityN also makes each of its readers wait for all its inputs.
    const bool joins_nothing = traits.is_free && editor.DataUses(node) > 0 && !editor.IsTarget(node);
    if (node.op != "IdentityN" || joins_nothing)
      Patch(editor, node, "skip an op that passes its input on").Forward(node.inputs);
  });
}

}  // namespace runnel
