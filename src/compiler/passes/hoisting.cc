// Moves pure work on loop constants out of the loop. The node keeps its control edges, as an Identity.
#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/passes/values.h"

namespace runnel {
namespace {

// The Enter through which a loop constant comes, or null.
Node* ConstantEnter(const Editor& editor, Endpoint value) {
  constexpr int kMostHops = 4;
  for (int hops = 0; hops < kMostHops && value.node->op == "Identity" && editor.traits(*value.node).is_known;
       ++hops)
    value = value.node->inputs[0];
  const Traits& traits = editor.traits(*value.node);
  const bool fits = value.node->op == "Enter" && traits.is_known && !traits.is_volatile &&
                    value.node->attrs.Bool("is_constant");
  return fits ? value.node : nullptr;
}

// The loop may run no iteration, or never take the node's branch, so the node must not be able to fail.
bool CannotFail(const Editor& editor, const Node& node) {
  const OpTraits& op = editor.traits(node).op;
  if (op.reads_shape) return true;
  if (op.elementwise && node.inputs.size() == 1) return node.op != "Cast" || IsPlain(node.attrs.Type("SrcT"));
  if (node.inputs.size() != 2) return false;
  const PartialShape& a = editor.ShapeOf(node.inputs[0]);
  const PartialShape& b = editor.ShapeOf(node.inputs[1]);
  if (op.broadcasts)
    return (!op.partial || IsRealFloat(node.attrs.Type("T"))) &&
           (BroadcastsInto(a, b) || BroadcastsInto(b, a));
  if (node.op == "MatMul") {
    return a.dims.size() == 2 && b.dims.size() == 2 &&
           a.dims[node.attrs.Bool("transpose_a") ? 0 : 1] == b.dims[node.attrs.Bool("transpose_b") ? 1 : 0];
  }
  const auto order = node.op == "Transpose" && a.known_rank && b.dims.size() == 1
                         ? editor.Ints(node.inputs[1])
                         : std::nullopt;
  return order && std::ranges::is_permutation(*order, AxesInOrder(a.dims.size()));
}

void Hoist(Editor& editor, Node& node) {
  Node* enter = nullptr;
  for (const Endpoint input : node.inputs) {
    Node* own = ConstantEnter(editor, input);
    if (own == nullptr ? editor.Value(input) == nullptr : !editor.traits(*own->inputs[0].node).is_known)
      return;
    if (own != nullptr) enter = own;
  }
  if (enter == nullptr) return;
  Patch patch(editor, node, "hoist a loop invariant");
  std::vector<Endpoint> outer;
  std::vector<Node*> controls;
  for (const Endpoint input : node.inputs) {
    if (const Node* own = ConstantEnter(editor, input)) {
      outer.push_back(own->inputs[0]);
      controls.insert(controls.end(), own->controls.begin(), own->controls.end());
    } else {
      const Traits& beside = editor.traits(*enter->inputs[0].node);
      const Tensor& value = *editor.Value(input);
      outer.push_back(
          patch.AddAfter(beside.loop_depth > 0 ? std::vector{beside.frame_anchor} : std::vector<Node*>(),
                         "Const", {}, {{"dtype", value.dtype()}, {"value", value}}));
    }
  }
  Attrs attrs = enter->attrs;
  attrs.Erase("T");
  attrs.Erase("_output_shapes");
  patch.Forward(patch.AddAfter({}, "Enter",
                               {patch.AddAfter(std::move(controls), node.op, std::move(outer), node.attrs)},
                               std::move(attrs)));
}

}  // namespace

void HoistInvariants(Editor& editor, bool is_aggressive) {
  editor.Sweep([&](Node& node) {
    const Traits& traits = editor.traits(node);
    if (traits.loop_depth == 0 || !traits.is_pure || traits.types.outputs.size() != 1 ||
        node.op == "Identity")
      return;
    if (is_aggressive || CannotFail(editor, node)) Hoist(editor, node);
  });
}

}  // namespace runnel
