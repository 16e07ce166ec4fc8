#include "compiler/patch/traits.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/place/edge_types.h"

namespace runnel {

bool NeedsAllEdges(const Node& node) {
  return !IsOp(node, "Merge") && node.op != "ControlTrigger" && !IsTransfer(node);
}

void DescribeAlone(const Node& node, const SignatureSource& ops, Traits& traits) {
  const Signature* signature = ops.FindSignature(node.op);
  traits.types = {};
  traits.is_known =
      signature != nullptr &&
      Capture([&] {
        if (node.op == "_Retval") return traits.types.inputs.resize(1);
        CheckAttrs(*signature, node.attrs);
        traits.types = {PortTypes(signature->inputs, node.attrs), PortTypes(signature->outputs, node.attrs)};
        Require(node.op != "Const" || node.attrs.TensorValue("value").dtype() == node.attrs.Type("dtype"),
                "dtype");
      }).ok() &&
      traits.types.inputs.size() == node.inputs.size();
  if (!traits.is_known) {
    traits = {.has_effect = true};
    return;
  }
  traits.op = signature->traits;
  const bool has_only_values = std::ranges::none_of(traits.types.inputs, LeadsToState) &&
                               std::ranges::none_of(traits.types.outputs, LeadsToState);
  traits.is_pure = !signature->is_stateful && !traits.op.routes && !traits.op.hides_state &&
                   (has_only_values || node.op == "Identity") &&
                   (!traits.types.outputs.empty() || traits.op.identity);
  traits.has_effect = !traits.is_pure && !traits.op.routes && !traits.op.reads_state;
}

void DescribeInGraph(Node& node, const GraphTraits& graph, TraitsOf traits_of, Traits& traits) {
  for (size_t index = 0; traits.is_known && node.op != "_Retval" && index < node.inputs.size(); ++index) {
    const Endpoint input = node.inputs[index];
    const Traits& source = traits_of(*input.node);
    if (!source.is_known) continue;
    const PortType wanted = traits.types.inputs[index];
    const bool fits = input.port < std::ssize(source.types.outputs) &&
                      source.types.outputs[input.port].dtype == wanted.dtype &&
                      (source.types.outputs[input.port].is_ref || !wanted.is_ref);
    if (!fits) traits = {.has_effect = true};
  }
  traits.is_free = traits.is_pure || (node.op == "_Arg" && !graph.has_late_feeds);
  traits.follows_effect = traits.has_effect;
  traits.may_be_dead = IsSwitch(node) || IsTransfer(node);
  traits.reads_volatile = false;
  traits.loop_depth = 0;
  traits.frame_anchor = &node;
  ForEachEdge(node, [&](Endpoint edge) {
    if (IsOp(*edge.node, "NextIteration")) {
      traits.follows_effect |= graph.has_effects;
      traits.reads_volatile |= graph.has_refs;
      return;
    }
    const Traits& source = traits_of(*edge.node);
    traits.is_free &= source.is_free;
    traits.follows_effect |= source.follows_effect;
    traits.may_be_dead |= source.may_be_dead;
    traits.reads_volatile |= source.is_volatile && edge.port != kControlPort;
    traits.loop_depth = source.loop_depth;
    if (traits.is_pure) traits.frame_anchor = source.frame_anchor;
  });
  traits.loop_depth += IsOp(node, "Enter") ? 1 : IsOp(node, "Exit") ? -1 : 0;
  traits.is_volatile = !traits.is_known || (traits.reads_volatile && traits.op.shares_input) ||
                       std::ranges::any_of(traits.types.outputs, &PortType::is_ref);
}

}  // namespace runnel
