#include "graph/export.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>

#include <algorithm>

#include "base/error.h"

namespace runnel {
namespace {

// Adds `name`, and the functions that `attrs` name at any depth.
void ListNames(std::string_view name, const Attrs* attrs, std::vector<std::string_view>& names) {
  names.push_back(name);
  if (attrs == nullptr) return;
  const auto add = [&](const FunctionAttr& function) {
    ListNames(function.name, function.attrs.get(), names);
  };
  for (const auto& entry : attrs->entries()) {
    if (const auto* function = std::get_if<FunctionAttr>(&entry.second)) add(*function);
    if (const auto* list = std::get_if<AttrList>(&entry.second)) std::ranges::for_each(list->functions, add);
  }
}

// "node:output_name:0".
std::string NameInFunction(Endpoint value, const SignatureSource& ops) {
  const Node& node = *value.node;
  if (node.op == "_Arg") return node.name;
  if (const Signature* signature = ops.FindSignature(node.op)) {
    if (const std::optional<std::string> port = NameOfPort(value, *signature))
      return Cat(node.name, ":", *port);
  }
  throw Unimplemented("Runnel cannot name output ", value.port, " of ", node);
}

}  // namespace

std::optional<std::string> NameOfPort(Endpoint value, const Signature& signature) {
  int64_t element = value.port;
  for (const ArgSpec& output : signature.outputs) {
    const int64_t length = ArgLength(output, value.node->attrs);
    if (element < length) return Cat(output.name, ":", element);
    element -= length;
  }
  return {};
}

// TensorFlow allows a function names that it refuses in a node, such as "__inference_<lambda>_7", and
// inlining puts those before the names of the body.
static void MakeLegalName(std::string& name) {
  const auto is_illegal = [](char c) {
    return !absl::ascii_isalnum(c) && std::string_view("_./-").find(c) == std::string_view::npos;
  };
  std::ranges::replace_if(name, is_illegal, '_');
  if (name.empty() || name[0] == '/' || name[0] == '-') name.insert(0, "n");
}

FunctionSpec TakeFunctionSpec(Graph& graph, std::string name, const SignatureSource& ops) {
  FunctionSpec function{{.name = std::move(name), .is_stateful = true}};
  const std::vector<Node*> nodes = graph.nodes();
  const auto declare = [](std::vector<ArgSpec>& args, Node& node, std::string_view role) {
    const int64_t index = node.attrs.Int("index");
    if (index >= std::ssize(args)) args.resize(index + 1);
    args[index] = {node.name = Cat(role, index), node.attrs.Type("T")};
  };
  absl::flat_hash_set<std::string> taken;
  for (Node* node : nodes) {
    if (node->op == "_Arg") declare(function.signature.inputs, *node, "component_input_");
    if (node->op == "_Retval") declare(function.signature.outputs, *node, "component_output_");
    MakeLegalName(node->name);
    while (!taken.insert(node->name).second) node->name += Cat("_", node->id);
  }
  std::vector<std::vector<std::string>> inputs(nodes.size());
  for (const Node* node : nodes) {
    for (const Endpoint input : node->inputs) inputs[node->id].push_back(NameInFunction(input, ops));
  }
  for (Node* node : nodes) {
    if (node->op == "_Retval") function.returns[node->name] = inputs[node->id].at(0);
    if (node->op == "_Arg" || node->op == "_Retval") continue;
    NodeSpec& spec = function.nodes.emplace_back(TakeSpec(*node));
    std::ranges::move(inputs[node->id], spec.inputs.begin());
  }
  return function;
}

NodeSpec TakeSpec(Node& node) {
  NodeSpec spec{node.name, std::move(node.op), {}, std::move(node.attrs), std::move(node.device)};
  for (const Endpoint input : node.inputs) {
    spec.inputs.push_back(input.port == 0 ? input.node->name : Cat(input.node->name, ":", input.port));
  }
  absl::flat_hash_set<const Node*> seen;
  for (const Node* control : node.controls) {
    if (seen.insert(control).second) spec.inputs.push_back("^" + control->name);
  }
  return spec;
}

std::shared_ptr<const FunctionLibrary> PickFunctions(const FunctionLibrary* library,
                                                     const std::vector<NodeSpec>& nodes) {
  if (library == nullptr) return nullptr;
  auto picked = std::make_shared<FunctionLibrary>();
  std::vector<std::string_view> names;
  for (const NodeSpec& node : nodes) ListNames(node.op, &node.attrs, names);
  for (size_t index = 0; index < names.size(); ++index) {
    const auto found = library->find(names[index]);
    if (found == library->end() || !picked->insert(*found).second) continue;
    for (const NodeSpec& node : found->second.nodes) ListNames(node.op, &node.attrs, names);
  }
  return picked;
}

}  // namespace runnel
