#include "compiler/passes/passes.h"

namespace runnel {

void StripDebugging(Editor& editor, const PassOptions& /*options*/) {
  editor.Sweep([&](Node& node) {
    if (IsOneOf(node.op, {"Assert", "PrintV2"})) {
      Patch(editor, node, "strip a check").Discarding().Become("NoOp", {});
    } else if (IsOneOf(node.op, {"CheckNumerics", "CheckNumericsV2", "Print"})) {
      Patch(editor, node, "strip a check").Discarding().Forward(node.inputs[0]);
    }
  });
}

}  // namespace runnel
