#include "compiler/place/edge_types.h"

#include "base/error.h"

namespace runnel {

EdgeTypes::EdgeTypes(const Graph& graph, const SignatureSource& ops) : types_(graph.size()) {
  for (const Node* node : graph.nodes()) {
    const Signature* signature = ops.FindSignature(node->op);
    if (signature == nullptr || node->op == "_Retval") continue;
    // The worker that gets a malformed node reports it.
    Capture([&] {
      types_[node->id] = {PortTypes(signature->inputs, node->attrs),
                          PortTypes(signature->outputs, node->attrs)};
    }).IgnoreError();
  }
}

const NodeTypes* EdgeTypes::Of(const Node& node) const {
  return node.id < std::ssize(types_) && types_[node.id] ? &*types_[node.id] : nullptr;
}

std::optional<PortType> EdgeTypes::Output(Endpoint value) const {
  const NodeTypes* types = Of(*value.node);
  if (types == nullptr) return std::nullopt;
  Require(value.port < std::ssize(types->outputs), *value.node, " has no output ", value.port,
          "; it has only ", types->outputs.size());
  return types->outputs[value.port];
}

std::optional<PortType> EdgeTypes::Input(const Node& consumer, size_t index) const {
  const NodeTypes* types = Of(consumer);
  if (types != nullptr && index < types->inputs.size()) return types->inputs[index];
  return Output(consumer.inputs[index]);
}

DType OutputType(Endpoint value, const SignatureSource& ops) {
  const Node& node = *value.node;
  const Signature* signature = ops.FindSignature(node.op);
  if (signature == nullptr)
    throw Unimplemented("Runnel does not know the dtype that ", node, " gives; fetch an Identity of it");
  const auto outputs = InContext([&] { return PortTypes(signature->outputs, node.attrs); }, node);
  Require(value.port < std::ssize(outputs), node, " has no output ", value.port, "; it has only ",
          outputs.size());
  return outputs[value.port].dtype;
}

}  // namespace runnel
