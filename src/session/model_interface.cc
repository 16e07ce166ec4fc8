#include "session/model_interface.h"

#include <absl/container/flat_hash_set.h>

#include "base/error.h"
#include "graph/import.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

using SignatureSide = std::map<std::string, SignatureTensor>;

// Before this version, a placeholder's shape of [] meant any shape.
constexpr int kFirstVersionWithScalarPlaceholders = 22;

template <class Map>
std::vector<std::string_view> KeysOf(const Map& map) {
  std::vector<std::string_view> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

bool IsPlaceholder(const NodeSpec& node) { return AllOps().TraitsOf(node.op).placeholder; }

std::vector<PortType> OutputTypes(const NodeSpec& node, const Signature& signature) {
  Attrs attrs = node.attrs;
  FillDefaults(signature, attrs);
  return InContext([&] { return PortTypes(signature.outputs, attrs); }, "node '", node.name, "'");
}

TensorSpec DeclaredSpec(const GraphSpec& graph, const NodeSpec& node, int port) {
  TensorSpec spec;
  const Signature* signature = AllOps().FindSignature(node.op);
  if (signature == nullptr) return spec;
  const std::vector<PortType> types = OutputTypes(node, *signature);
  if (port >= std::ssize(types)) {
    throw NotFound("node '", node.name, "' has no output ", port, "; it has ", types.size(),
                   ", numbered from 0");
  }
  spec.dtype = types[port].dtype;
  const auto* shape = std::get_if<PartialShape>(node.attrs.Find("shape"));
  if (!IsPlaceholder(node) || shape == nullptr) return spec;
  const bool means_unknown = node.op == "Placeholder" && shape->dims.empty() &&
                             graph.producer_version < kFirstVersionWithScalarPlaceholders;
  if (!means_unknown) spec.shape = *shape;
  return spec;
}

const NodeSpec* FindNode(const GraphSpec& graph, std::string_view name) {
  for (const NodeSpec& node : graph.nodes) {
    if (node.name == name) return &node;
  }
  return nullptr;
}

bool HasNoOutputs(const GraphSpec& graph, std::string_view name) {
  const NodeSpec* node = FindNode(graph, name);
  const Signature* signature = node != nullptr ? AllOps().FindSignature(node->op) : nullptr;
  return signature != nullptr && OutputTypes(*node, *signature).empty();
}

ModelPort ChoosePort(const GraphSpec& graph, const SignatureSide& side, std::string_view role,
                     const std::string& name) {
  const auto keyed = side.find(name);
  const std::string& tensor = keyed != side.end() ? keyed->second.tensor_name : name;
  if (const auto part = side.lower_bound(name + ".");
      keyed == side.end() && part != side.end() && part->first.starts_with(name + ".")) {
    throw NotFound("the ", role, " '", name, "' is a sparse or ragged tensor; name its parts, such as '",
                   part->first, "'");
  }
  const TensorName parsed = ParseTensorName(tensor);
  if (const NodeSpec* node = FindNode(graph, parsed.node)) {
    ModelPort port{name, Cat(parsed.node, ":", parsed.port), DeclaredSpec(graph, *node, parsed.port)};
    if (role == "output" && keyed != side.end()) port.spec.shape = keyed->second.spec.shape;
    return port;
  }
  std::vector<std::string_view> known = KeysOf(side);
  if (known.empty() || tensor.find_first_of(":/") != std::string::npos) {
    for (const NodeSpec& node : graph.nodes) known.push_back(node.name);
  }
  throw NotFound("the model has no ", role, " named '", tensor, "'; ", SuggestNames(parsed.node, known));
}

[[noreturn]] void ThrowNoOutputs(const ModelFile& file) {
  std::vector<std::string_view> names = KeysOf(file.signatures);
  Require(names.size() < 2,
          "the model has several signatures and no default; choose one: ", SuggestNames("", names));
  throw InvalidArgument("the model has no signature to say what its outputs are; name at least one, ",
                        "such as a tensor that `runnel inspect` lists");
}

}  // namespace

const ModelSignature* ChooseSignature(const ModelFile& file, const std::string& key) {
  const auto found = file.signatures.find(key.empty() ? "serving_default" : key);
  if (found != file.signatures.end()) return &found->second;
  if (key.empty()) return file.signatures.size() == 1 ? &file.signatures.begin()->second : nullptr;
  if (file.signatures.empty() && key == "serving_default") return nullptr;
  throw NotFound("the model has no signature '", key, "'; ",
                 file.signatures.empty() ? "it has none at all, so name tensors instead"
                                         : SuggestNames(key, KeysOf(file.signatures)));
}

ModelInterface ChooseInterface(const ModelFile& file, const std::string& signature,
                               const std::vector<std::string>& inputs,
                               const std::vector<std::string>& outputs, Outputs kind) {
  const ModelSignature none;
  const ModelSignature* found = ChooseSignature(file, signature);
  const ModelSignature& chosen = found != nullptr ? *found : none;
  ModelInterface interface;
  for (const auto& [key, input] : chosen.inputs) {
    interface.input_keys[std::string(ParseTensorName(input.tensor_name).node)] = key;
  }
  for (const std::string& name : inputs) {
    interface.inputs.push_back(ChoosePort(file.graph, chosen.inputs, "input", name));
    const ModelPort& latest = interface.inputs.back();
    for (ModelPort& earlier : interface.inputs) {
      earlier.is_superseded |= earlier.tensor == latest.tensor && earlier.name != name &&
                               chosen.inputs.contains(earlier.name) && chosen.inputs.contains(name);
    }
  }
  if (kind == Outputs::kNone) return interface;
  std::vector<std::string> wanted = outputs;
  if (wanted.empty()) {
    for (const auto& entry : chosen.outputs) wanted.push_back(entry.first);
  }
  if (wanted.empty()) ThrowNoOutputs(file);
  for (const std::string& name : wanted) {
    const bool is_node =
        kind == Outputs::kTensorsOrNodes && !chosen.outputs.contains(name) && HasNoOutputs(file.graph, name);
    interface.outputs.push_back(is_node ? ModelPort{.name = name, .tensor = name, .is_node = true}
                                        : ChoosePort(file.graph, chosen.outputs, "output", name));
  }
  return interface;
}

std::vector<std::string> ListInputs(const ModelFile& file, const std::string& signature,
                                    const std::vector<std::string>& outputs,
                                    const std::vector<std::string>& fed) {
  const ModelInterface interface = ChooseInterface(file, signature, fed, outputs);
  std::vector<std::string> names;
  if (outputs.empty()) {
    for (const auto& input : ChooseSignature(file, signature)->inputs) names.push_back(input.first);
    return names;
  }
  GraphInterface wanted;
  for (const ModelPort& input : interface.inputs) {
    if (!input.is_superseded) wanted.feeds.push_back({input.tensor, input.spec.dtype});
  }
  for (const ModelPort& output : interface.outputs) wanted.fetches.push_back(output.tensor);
  const Graph graph = ImportGraph(file.graph, wanted, AllOps());
  for (const Node* node : graph.nodes()) {
    if (MustBeFed(*node)) names.push_back(interface.NameOfInput(node->name));
  }
  return names;
}

bool MustBeFed(const Node& node) { return AllOps().TraitsOf(node.op).placeholder && node.inputs.empty(); }

void CheckInput(const ModelPort& input, const Tensor& value) {
  Require(value.dtype() == input.spec.dtype, "input '", input.name, "' must be of dtype ", input.spec.dtype,
          " but is given ", value, "; convert it first");
  Require(input.spec.shape.Admits(value.shape()), "input '", input.name, "' must have shape ",
          input.spec.shape, " but is given ", value, "; reshape it first");
}

ModelInterface GuessInterface(const GraphSpec& graph) {
  absl::flat_hash_set<absl::string_view> read;
  for (const NodeSpec& node : graph.nodes) {
    for (const std::string_view input : node.inputs) {
      read.insert(ToAbsl(ParseTensorName(input.substr(input.starts_with('^') ? 1 : 0)).node));
    }
  }
  ModelInterface interface;
  for (const NodeSpec& node : graph.nodes) {
    const bool is_input = IsPlaceholder(node);
    if (!is_input && (node.inputs.empty() || read.contains(ToAbsl(node.name)))) continue;
    ModelPort port{node.name + ":0", node.name + ":0", {}};
    if (!Capture([&] { port.spec = DeclaredSpec(graph, node, 0); }).ok()) continue;
    (is_input ? interface.inputs : interface.outputs).push_back(std::move(port));
  }
  return interface;
}

}  // namespace runnel
