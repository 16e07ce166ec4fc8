#include "serving/model/signatures.h"

#include <algorithm>

#include "formats/tensor_proto.h"
#include "proto/serving_config.pb.h"

namespace runnel::serving {
namespace {

size_t IndexOfPort(const std::vector<ModelPort>& ports, std::string_view name, std::string_view role,
                   const std::string& signature) {
  const auto found = std::ranges::lower_bound(ports, name, std::less(), &ModelPort::name);
  if (found != ports.end() && found->name == name) return found - ports.begin();
  std::vector<std::string_view> known(ports.size());
  std::ranges::transform(ports, known.begin(), &ModelPort::name);
  // A caller's name may be of any length, and the search for near ones takes time for each byte.
  name = name.substr(0, 200);
  throw InvalidArgument("the signature '", signature, "' has no ", role, " '", name, "'; ",
                        SuggestNames(name, known));
}

bool IsNearlyOfShape(const PartialShape& declared, Shape shape) {
  if (shape.rank() == 0 || declared.dims.empty()) return shape.elements() == 1 && declared.dims.size() <= 1;
  while (shape.rank() < std::ssize(declared.dims)) shape.Append(1);
  if (declared.dims[0] >= 0) shape.Set(0, declared.dims[0]);
  return declared.Admits(shape);
}

template <class Side>
bool HasParts(const Side& side) {
  return std::any_of(side.begin(), side.end(), [](const auto& entry) { return entry.second.name().empty(); });
}

void Resolve(const ModelFile& file, const wire::SignatureDef& definition, ServedSignature& signature) {
  signature.method = definition.method_name();
  signature.has_parts = HasParts(definition.inputs()) || HasParts(definition.outputs());
  std::vector<std::string> inputs;
  for (const auto& [name, tensor] : file.signatures.at(signature.name).inputs) {
    inputs.push_back(name);
    const auto preset = definition.defaults().find(name);
    signature.defaults.push_back(preset != definition.defaults().end() ? TensorFromProto(preset->second)
                                                                       : Tensor());
  }
  signature.interface = ChooseInterface(file, signature.name, inputs, {});
}

}  // namespace

size_t ServedSignature::IndexOfInput(std::string_view input) const {
  return IndexOfPort(interface.inputs, input, "input", name);
}

size_t ServedSignature::IndexOfOutput(std::string_view output) const {
  return IndexOfPort(interface.outputs, output, "output", name);
}

bool ServedSignature::CheckInputs(std::vector<Tensor>& inputs) const {
  bool is_exact = true;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const ModelPort& port = interface.inputs[index];
    Tensor& value = inputs[index];
    if (!value.has_value()) value = defaults[index];
    Require(value.has_value(), "the input '", port.name, "' is missing; the signature '", name,
            "' needs it as ", port.spec.dtype, port.spec.shape);
    if (value.dtype() == port.spec.dtype && port.spec.shape.Admits(value.shape())) continue;
    if (value.dtype() != port.spec.dtype || !IsNearlyOfShape(port.spec.shape, value.shape()))
      CheckInput(port, value);
    is_exact = false;
  }
  return is_exact;
}

ServedSignatures::ServedSignatures(const ModelFile& file, const std::string& meta_graph) {
  wire::MetaGraphSignatures meta;
  Require(ParseBytes(meta_graph, meta), "its signatures are damaged; export the model again");
  for (const auto& entry : file.signatures) {
    ServedSignature& signature = by_name[entry.first];
    signature.name = entry.first;
    signature.problem = Capture([&] { Resolve(file, meta.signature_def().at(entry.first), signature); });
  }
  wire::SignatureDefMap map;
  map.mutable_signature_def()->swap(*meta.mutable_signature_def());
  definitions = map.SerializeAsString();
}

const ServedSignature* ServedSignatures::Find(std::string_view name) const {
  const auto found = by_name.find(name.empty() ? kDefaultSignature : name);
  if (found != by_name.end()) return &found->second;
  return name.empty() && by_name.size() == 1 ? &by_name.begin()->second : nullptr;
}

const ServedSignature& ServedSignatures::Get(std::string_view name, Code if_missing) const {
  if (const ServedSignature* found = Find(name)) {
    ThrowIfError(found->problem);
    return *found;
  }
  std::vector<std::string_view> known;
  known.reserve(by_name.size());
  for (const auto& entry : by_name) known.push_back(entry.first);
  name = name.empty() ? kDefaultSignature : name.substr(0, 200);
  throw Error(if_missing, Cat("Serving signature key \"", name, "\" not found; ", SuggestNames(name, known)));
}

std::vector<Tensor> ExampleInputs(const ServedSignature& signature) {
  std::vector<Tensor> inputs = signature.defaults;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index].has_value()) continue;
    const TensorSpec& spec = signature.interface.inputs[index].spec;
    Shape shape = spec.shape.known_rank ? Shape() : Shape{1};
    for (const int64_t size : spec.shape.dims) shape.Append(size < 0 ? 1 : size);
    inputs[index] = Tensor::Zeros(spec.dtype, shape);
  }
  return inputs;
}

}  // namespace runnel::serving
