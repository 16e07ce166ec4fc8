#include "compiler/expand.h"

#include "compiler/composites/composites.h"
#include "compiler/gradients/gradients.h"
#include "compiler/stablehlo/xla_ops.h"
#include "graph/import.h"
#include "ops/all_ops.h"

namespace runnel {

FunctionAttr NewFunctions::Add(std::string_view stem, Emitter& body, Endpoints results,
                               bool returns_captured) {
  if (library_ == nullptr) {
    library_ =
        std::make_shared<FunctionLibrary>(graph_.library != nullptr ? *graph_.library : FunctionLibrary());
    graph_.library = library_;
  }
  std::string name = Cat(stem, "_", library_->size());
  while (library_->contains(name)) name += "_";
  (*library_)[name] = body.Finish(name, std::move(results), returns_captured);
  return {name};
}

void NewFunctions::Call(Node& node, const FunctionAttr& function) const {
  const Signature& signature = FindFunction(library(), function.name).signature;
  const auto dtypes = [&](const std::vector<ArgSpec>& args) {
    AttrList list;
    for (const PortType type : PortTypes(args, function.attrs != nullptr ? *function.attrs : Attrs()))
      list.types.push_back(type.dtype);
    return list;
  };
  node.op = "StatefulPartitionedCall";
  node.attrs = {{"f", function}, {"Tin", dtypes(signature.inputs)}, {"Tout", dtypes(signature.outputs)}};
  FillDefaults(*AllOps().FindSignature(node.op), node.attrs);
}

void ExpandNode(Graph& graph, Node& node, NewFunctions& functions) {
  if (node.op.starts_with("Xla")) return stablehlo::ExpandXlaOp(graph, node, functions);
  if (node.op == "SymbolicGradient") return ExpandSymbolicGradient(node, functions);
  composites::Expand(node, functions);
}

}  // namespace runnel
