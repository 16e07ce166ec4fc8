#include "serving/protocols/open_inference.h"

#include <absl/strings/numbers.h>

#include <algorithm>

#include "formats/tensor_bytes.h"
#include "formats/varint.h"

namespace runnel::serving {
namespace {

struct Datatype {
  std::string_view name;
  DType dtype;
};
constexpr Datatype kDatatypes[] = {
    {"FP32", DType::kFloat},    {"FP64", DType::kDouble},   {"FP16", DType::kHalf},
    {"BF16", DType::kBFloat16}, {"INT8", DType::kInt8},     {"INT16", DType::kInt16},
    {"INT32", DType::kInt32},   {"INT64", DType::kInt64},   {"UINT8", DType::kUInt8},
    {"UINT16", DType::kUInt16}, {"UINT32", DType::kUInt32}, {"UINT64", DType::kUInt64},
    {"BYTES", DType::kString},  {"BOOL", DType::kBool},
};

void DescribePort(const std::string& name, DType dtype, std::span<const int64_t> dims, oip::Port& port) {
  const Datatype* const found = std::ranges::find(kDatatypes, CodeDType(dtype), &Datatype::dtype);
  if (found == std::end(kDatatypes))
    throw Unimplemented("'", name, "' is of dtype ", dtype,
                        ", which this protocol lacks; use TensorFlow Serving's");
  port.set_name(name);
  port.set_datatype(std::string(found->name));
  for (const int64_t size : dims) port.add_shape(std::max<int64_t>(size, -1));
}

void DescribePorts(const std::vector<ModelPort>& ports,
                   google::protobuf::RepeatedPtrField<oip::Port>& messages) {
  // The protocol cannot say that a rank is unknown.
  const std::vector<int64_t> any{-1};
  for (const ModelPort& port : ports)
    DescribePort(port.name, port.spec.dtype, port.spec.shape.known_rank ? port.spec.shape.dims : any,
                 *messages.Add());
}

}  // namespace

DType DTypeOfDatatype(std::string_view datatype) {
  const Datatype* const found = std::ranges::find(kDatatypes, datatype, &Datatype::name);
  Require(found != std::end(kDatatypes), "there is no datatype '", datatype,
          "'; write one such as FP32, INT64 or BYTES");
  return found->dtype;
}

ModelChoice ChoiceOfNames(std::string name, std::string_view version) {
  int64_t number = 0;
  if (absl::SimpleAtoi(ToAbsl(version), &number)) return {std::move(name), number};
  return {std::move(name), std::nullopt, std::string(version)};
}

Tensor TensorFromRaw(DType dtype, const Shape& shape, std::string_view raw) {
  const size_t least = dtype == DType::kString ? sizeof(uint32_t) : PlainSize(dtype);
  const auto check = [&, size = raw.size()](bool fits) {
    Require(fits, "a ", dtype, shape, " tensor cannot have these ", size, " bytes");
  };
  check(shape.elements() <= raw.size() / least);
  Tensor tensor(dtype, shape);
  if (dtype != DType::kString) {
    check(raw.size() == tensor.byte_size());
    std::ranges::copy(raw, static_cast<char*>(tensor.mutable_raw()));
    CheckBools(tensor);
    return tensor;
  }
  for (std::string& text : tensor.mutable_span<std::string>()) {
    uint32_t length = 0;
    std::memcpy(&length, TakeBytes(raw, sizeof length).data(), sizeof length);
    text = TakeBytes(raw, length);
  }
  check(raw.empty());
  tensor.CountText();
  return tensor;
}

void AppendRaw(std::string& raw, const Tensor& tensor) {
  if (tensor.dtype() != DType::kString) {
    raw += PlainBytes(tensor);
    return;
  }
  for (const std::string& text : tensor.span<std::string>()) {
    const auto length = static_cast<uint32_t>(text.size());
    Require(length == text.size(), "a string of ", text.size(), " bytes is too long for this protocol");
    raw.append(reinterpret_cast<const char*>(&length), sizeof length).append(text);
  }
}

Invocation BindInfer(Servable& servable, const oip::InferRequest& request,
                     absl::FunctionRef<Tensor(int index, DType dtype, const Shape& shape)> read) {
  std::string_view signature_name;
  for (const oip::InferRequest::Parameter& parameter : request.parameters()) {
    if (parameter.key() == "signature_name") signature_name = parameter.value().string_param();
  }
  const ServedSignature& signature = servable.signatures().Get(signature_name, Code::kInvalidArgument);
  std::vector<Tensor> inputs(signature.interface.inputs.size());
  for (int index = 0; index < request.inputs_size(); ++index) {
    const oip::Port& port = request.inputs(index);
    Tensor& input = inputs[signature.IndexOfInput(port.name())];
    Require(!input.has_value(), "the input '", port.name(), "' is given twice");
    input = InContext(
        [&] {
          return read(index, DTypeOfDatatype(port.datatype()),
                      Shape(std::span(port.shape().data(), port.shape_size())));
        },
        "input '", port.name(), "'");
  }
  std::vector<std::string> outputs;
  for (const oip::InferRequest::Output& output : request.outputs()) {
    outputs.push_back(output.name());
    for (const oip::InferRequest::Parameter& parameter : output.parameters()) {
      if (parameter.key() == "classification" || parameter.key() == "shared_memory_region")
        throw Unimplemented("the output '", output.name(), "' asks for ", parameter.key(),
                            "; take the tensor as it is");
    }
  }
  return servable.Bind(signature, std::move(inputs), outputs);
}

oip::InferResponse DescribeOutputs(const Servable& servable, const Endpoint& endpoint,
                                   const oip::InferRequest& request, std::span<const Tensor> outputs) {
  oip::InferResponse response;
  response.set_model_name(servable.name());
  response.set_model_version(Cat(servable.version()));
  response.set_id(request.id());
  for (size_t index = 0; index < outputs.size(); ++index)
    DescribePort(endpoint.interface.outputs[index].name, outputs[index].dtype(),
                 outputs[index].shape().dims(), *response.add_outputs());
  return response;
}

oip::ServerMetadata DescribeOpenServer() {
  oip::ServerMetadata server;
  server.set_name("runnel");
  server.set_version(RUNNEL_VERSION);
  server.add_extensions("binary_tensor_data");
  return server;
}

oip::ModelMetadata DescribeOpenModel(const ModelSet& models, const ModelChoice& choice) {
  const std::shared_ptr<Servable> servable = models.Find(choice);
  oip::ModelMetadata model;
  model.set_name(servable->name());
  model.set_platform("tensorflow_savedmodel");
  for (const auto& [number, version] : models.Report(choice).versions) {
    if (version.servable != nullptr) model.add_versions(Cat(number));
  }
  const ModelInterface& interface = servable->signatures().Get("", Code::kFailedPrecondition).interface;
  DescribePorts(interface.inputs, *model.mutable_inputs());
  DescribePorts(interface.outputs, *model.mutable_outputs());
  return model;
}

}  // namespace runnel::serving
