#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/passes/values.h"

namespace runnel {
namespace {

bool CountWithSize(Editor& editor, Node& node) {
  if (node.op != "Prod" || node.attrs.Bool("keep_dims")) return false;
  const Node* shape = editor.Producer(node, 0, {"Shape"});
  const auto axes = editor.Ints(node.inputs[1]);
  if (shape == nullptr || !axes || axes->size() != 1 || (axes->at(0) != 0 && axes->at(0) != -1)) return false;
  return Patch(editor, node, "count with Size")
      .Become("Size", shape->inputs, {{"out_type", shape->attrs.Type("out_type")}});
}

// Shape(f(x)) becomes Shape(x) for an elementwise f, whose result may then not be needed.
bool MeasureEarlier(Editor& editor, Node& node) {
  constexpr int kMostHops = 8;
  if (!editor.traits(node).op.reads_shape || node.inputs.size() != 1) return false;
  Endpoint source = node.inputs[0];
  for (int hops = 0; hops < kMostHops; ++hops) {
    const Node& producer = *source.node;
    const Traits& traits = editor.traits(producer);
    if (!traits.op.elementwise || producer.inputs.size() != 1 || !traits.is_pure || traits.reads_volatile ||
        producer.device != node.device || producer.inputs[0].node->device != node.device ||
        !editor.HasOneUse(producer)) {
      break;
    }
    source = producer.inputs[0];
  }
  if (source == node.inputs[0]) return false;
  Attrs attrs = node.attrs;
  attrs.Erase("T");
  return Patch(editor, node, "measure an earlier tensor").Become(node.op, {source}, std::move(attrs));
}

// Size(x) / Size(y), as the gradient of a mean has it, when the unknown sizes cancel. They might be zero, and
// the division an error, so this waits for AGGRESSIVE.
bool CancelSizes(Editor& editor, Node& node) {
  if (!IsOneOf(node.op, {"Div", "FloorDiv"})) return false;
  const Node* above = editor.Producer(node, 0, {"Size"});
  const Node* below = editor.Producer(node, 1, {"Size"});
  if (above == nullptr || below == nullptr) return false;
  PartialShape whole = editor.ShapeOf(above->inputs[0]);
  PartialShape part = editor.ShapeOf(below->inputs[0]);
  for (int64_t& size : part.dims) {
    const auto match = std::ranges::find(whole.dims, size);
    if (match != whole.dims.end()) *match = size = 1;
  }
  if (!whole.IsFullyKnown() || !part.IsFullyKnown() || part.ToShape().elements() == 0) return false;
  const int64_t quotient = whole.ToShape().elements() / part.ToShape().elements();
  return Patch(editor, node, "cancel sizes")
      .BecomeConstants({IntTensor(editor.Type({&node, 0}), {}, {quotient})});
}

}  // namespace

void SimplifyShapes(Editor& editor, const PassOptions& options) {
  editor.Sweep([&](Node& node) {
    if (CountWithSize(editor, node) || MeasureEarlier(editor, node)) return;
    if (options.is_aggressive) CancelSizes(editor, node);
  });
}

}  // namespace runnel
