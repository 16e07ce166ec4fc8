#include "frontends/cpp/ports.h"

#include <algorithm>

#include "formats/tensor_bytes.h"
#include "frontends/cpp/boundary.h"

namespace runnel::v1 {
namespace {

TensorSpec SpecOf(const std::string& name, const runnel::TensorSpec& declared) {
  TensorSpec spec{name, static_cast<DType>(declared.dtype)};
  if (!declared.shape.known_rank) return spec;
  for (int64_t& size : spec.shape.emplace(declared.shape.dims)) size = std::max<int64_t>(size, -1);
  return spec;
}

void RefuseUnknownInputs(const Tensors& inputs, const ModelInterface& interface) {
  std::vector<std::string_view> known;
  known.reserve(interface.inputs.size());
  for (const ModelPort& port : interface.inputs) known.push_back(port.name);
  for (const auto& input : inputs) {
    if (std::find(known.begin(), known.end(), input.first) != known.end()) continue;
    throw NotFound("the model has no input named '", input.first, "'; ",
                   known.empty() ? "it takes none" : SuggestNames(input.first, known));
  }
}

}  // namespace

Signature SignatureOf(const ModelInterface& interface) {
  Signature signature;
  for (const ModelPort& port : interface.inputs) signature.inputs.push_back(SpecOf(port.name, port.spec));
  for (const ModelPort& port : interface.outputs) signature.outputs.push_back(SpecOf(port.name, port.spec));
  return signature;
}

Signature SignatureOf(const ModelSignature& declared) {
  Signature signature;
  for (const auto& [name, input] : declared.inputs) signature.inputs.push_back(SpecOf(name, input.spec));
  for (const auto& [name, output] : declared.outputs) signature.outputs.push_back(SpecOf(name, output.spec));
  return signature;
}

Result<std::map<std::string, Signature>> ReadSignatures(const std::string& path,
                                                        const std::vector<std::string>& tags) noexcept {
  return Guard([&] {
    std::map<std::string, Signature> signatures;
    for (const auto& [key, declared] : ReadModelFile(path, tags).signatures)
      signatures[key] = SignatureOf(declared);
    return signatures;
  });
}

void CheckInput(const TensorSpec& input, const runnel::Tensor& value) {
  const auto dtype = input.dtype == DType::kInvalid ? value.dtype() : static_cast<runnel::DType>(input.dtype);
  runnel::CheckInput(
      {.name = input.name, .spec = {dtype, input.shape ? PartialShape(*input.shape) : PartialShape()}},
      value);
}

StepTensors::StepTensors(const ModelInterface& interface, bool may_lend)
    : interface_(interface), may_lend_(may_lend) {
  // A variant, such as a list, could hide a view inside it.
  for (const ModelPort& output : interface.outputs)
    may_lend_ &= IsPlain(output.spec.dtype) || output.spec.dtype == runnel::DType::kString;
}

runnel::Tensor StepTensors::Feed(const Tensor& input) {
  const runnel::Tensor& value = TensorAccess::Unwrap(input);
  if (!TensorAccess::IsView(input)) return value;
  CheckBools(value);
  if (!may_lend_) return value.Clone();
  lent_.push_back(input.bytes());
  // Anew for each step, or a kernel would reuse what it derived from the elements before they changed.
  return runnel::Tensor::Borrow(value.dtype(), value.shape(), value.raw(), nullptr);
}

std::vector<runnel::Tensor> StepTensors::Order(const Tensors& inputs) {
  if (inputs.size() > interface_.inputs.size()) RefuseUnknownInputs(inputs, interface_);
  std::vector<runnel::Tensor> ordered;
  ordered.reserve(interface_.inputs.size());
  for (const ModelPort& port : interface_.inputs) {
    const auto found = inputs.find(port.name);
    if (found == inputs.end()) {
      RefuseUnknownInputs(inputs, interface_);
      throw InvalidArgument("input '", port.name, "' is missing; give it a ", port.spec.dtype,
                            " tensor of shape ", port.spec.shape);
    }
    ordered.push_back(InContext([&] { return Feed(found->second); }, "input '", port.name, "'"));
  }
  return ordered;
}

Tensors StepTensors::Name(std::vector<runnel::Tensor> outputs) const {
  Tensors named;
  for (size_t index = 0; index < outputs.size(); ++index) {
    runnel::Tensor& value = outputs[index];
    const auto address = reinterpret_cast<uintptr_t>(value.raw());
    const bool may_change =
        value.is_volatile() || std::any_of(lent_.begin(), lent_.end(), [&](const auto& view) {
          return address - reinterpret_cast<uintptr_t>(view.data()) < view.size();
        });
    named.emplace(interface_.outputs[index].name,
                  TensorAccess::Wrap(may_change ? value.Clone() : std::move(value)));
  }
  return named;
}

}  // namespace runnel::v1
