#include "cluster/eager/foreign_ops.h"

#include <absl/strings/str_split.h>

#include <algorithm>

#include "base/log.h"
#include "compiler/place/function_placer.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

constexpr std::string_view kStandIn = "_RunnelForeign";
constexpr std::string_view kRemedy =
    "; run it under tf.device on a stock task, such as the chief, or start this task as a "
    "tf.distribute.Server";

const Signature* SignatureOfNode(const NodeSpec& node, const FunctionLibrary& library) {
  if (const Signature* signature = WithClientOps(AllOps()).FindSignature(node.op)) return signature;
  const auto function = library.find(node.op);
  return function != library.end() ? &function->second.signature : nullptr;
}

// Calls `visit` with each text in the function that names a tensor.
template <class Visit>
void ForEachReference(FunctionSpec& function, const Visit& visit) {
  for (NodeSpec& node : function.nodes) std::ranges::for_each(node.inputs, visit);
  for (auto& returned : function.returns) visit(returned.second);
}

// The dtype of each tensor that a known op or the function's own signature makes or takes.
std::map<std::string, DType> KnownTypes(const FunctionSpec& function, const FunctionLibrary& library) {
  std::map<std::string, DType> types;
  for (const ArgSpec& argument : function.signature.inputs) types[argument.name] = argument.type;
  for (const ArgSpec& result : function.signature.outputs) {
    if (function.returns.contains(result.name)) types[function.returns.at(result.name)] = result.type;
  }
  for (const NodeSpec& node : function.nodes) {
    const Signature* signature = SignatureOfNode(node, library);
    if (signature == nullptr) continue;
    // A node that is malformed is refused when it is imported.
    Capture([&] {
      Attrs attrs = node.attrs;
      FillDefaults(*signature, attrs);
      for (size_t index = 0; const PortType input : PortTypes(signature->inputs, attrs))
        types[node.inputs.at(index++)] = input.dtype;
      for (const ArgSpec& output : signature->outputs) {
        for (int index = 0; const PortType port : PortTypes({output}, attrs))
          types[Cat(node.name, ":", output.name, ":", index++)] = port.dtype;
      }
    }).IgnoreError();
  }
  return types;
}

void Disguise(FunctionSpec& function, const FunctionLibrary& library) {
  const std::map<std::string, DType> types = KnownTypes(function, library);
  // Between two foreign ops any dtype will do, as long as both are on one task.
  const auto type_of = [&](const std::string& tensor) {
    return types.contains(tensor) ? types.at(tensor) : DType::kVariant;
  };
  struct Ports {
    AttrList inputs;
    AttrList outputs;
    AttrList names;
  };
  std::map<std::string, Ports> foreign;
  for (const NodeSpec& node : function.nodes) {
    if (SignatureOfNode(node, library) != nullptr) continue;
    Ports& ports = foreign[node.name];
    for (const std::string& input : node.inputs) {
      if (!input.starts_with('^')) ports.inputs.types.push_back(type_of(input));
    }
  }
  ForEachReference(function, [&](std::string& tensor) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(tensor, absl::MaxSplits(':', 1));
    const auto found = foreign.find(parts.first);
    if (found == foreign.end()) return;
    std::vector<std::string>& names = found->second.names.strings;
    const int64_t port = std::ranges::find(names, parts.second) - names.begin();
    if (port == std::ssize(names)) {
      names.push_back(parts.second);
      found->second.outputs.types.push_back(type_of(tensor));
    }
    tensor = Cat(parts.first, ":output:", port);
  });
  for (NodeSpec& node : function.nodes) {
    const auto ports = foreign.extract(node.name);
    if (ports.empty()) continue;
    Attrs attrs{{"Tin", ports.mapped().inputs},
                {"Tout", ports.mapped().outputs},
                {"op", FunctionAttr{node.op, std::make_shared<const Attrs>(node.attrs)}},
                {"ports", ports.mapped().names}};
    if (const Attr* colocation = node.attrs.Find("_class")) attrs.Set("_class", *colocation);
    node.op = kStandIn;
    node.attrs = std::move(attrs);
  }
}

// A copy in which `change` is made to each function with a node that `is_concerned`.
template <class Test, class Change>
std::shared_ptr<const FunctionLibrary> WithFunctionsChanged(std::shared_ptr<const FunctionLibrary> library,
                                                            const Test& is_concerned, const Change& change) {
  if (library == nullptr) return library;
  std::shared_ptr<FunctionLibrary> copy;
  for (const auto& [name, function] : *library) {
    if (std::ranges::none_of(function.nodes, is_concerned)) continue;
    if (copy == nullptr) copy = std::make_shared<FunctionLibrary>(*library);
    change(copy->at(name));
  }
  return copy != nullptr ? copy : library;
}

}  // namespace

std::shared_ptr<const FunctionLibrary> DisguiseForeignOps(std::shared_ptr<const FunctionLibrary> library) {
  const FunctionLibrary* known = library.get();
  return WithFunctionsChanged(
      std::move(library), [&](const NodeSpec& node) { return SignatureOfNode(node, *known) == nullptr; },
      [&](FunctionSpec& function) { Disguise(function, *known); });
}

void RevealForeignOps(FunctionSpec& function) {
  std::map<std::string, std::string> tensors;
  for (NodeSpec& node : function.nodes) {
    if (node.op != kStandIn) continue;
    for (int port = 0; const std::string& name : node.attrs.Strings("ports"))
      tensors[Cat(node.name, ":output:", port++)] = Cat(node.name, ":", name);
    const FunctionAttr original = node.attrs.Function("op");
    node.op = original.name;
    node.attrs = original.attrs ? *original.attrs : Attrs();
    node.attrs.Erase("_class");
  }
  ForEachReference(function, [&](std::string& tensor) {
    if (const auto found = tensors.find(tensor); found != tensors.end()) tensor = found->second;
  });
}

std::shared_ptr<const FunctionLibrary> RevealForeignOps(std::shared_ptr<const FunctionLibrary> library) {
  return WithFunctionsChanged(
      std::move(library), [](const NodeSpec& node) { return node.op == kStandIn; },
      [](FunctionSpec& function) { RevealForeignOps(function); });
}

void RefuseForeignOps(const Graph& graph) {
  for (const Node* node : graph.nodes()) {
    if (AllOps().FindSignature(node->op) != nullptr) continue;
    throw Unimplemented("Runnel does not implement the op ",
                        node->op == kStandIn ? node->attrs.Function("op").name : node->op, " (node '",
                        node->name, "')", kRemedy);
  }
}

void WarnOfForeignOps(const FunctionSpec& function) {
  for (const NodeSpec& node : function.nodes) {
    // With an underscore it is another function, or one of oneDNN's names.
    if (node.op.find('_') != std::string::npos || SignatureOfNode(node, {}) != nullptr) continue;
    LogWarningOnce(Cat("a function has the op ", node.op,
                       ", which will fail if it is placed on a Runnel task", kRemedy));
  }
}

}  // namespace runnel
