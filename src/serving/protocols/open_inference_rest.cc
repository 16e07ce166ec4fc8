// The Open Inference Protocol's bodies, with Triton's extension by which binary tensors follow the JSON.

#include <absl/strings/numbers.h>

#include "formats/json/reader.h"
#include "formats/json/writer.h"
#include "serving/protocols/open_inference.h"
#include "serving/protocols/rest.h"

namespace runnel::serving {
namespace {

// Its object is left open.
JsonSequence BeginPort(std::string& json, const oip::Port& port) {
  JsonSequence object(json, "{}");
  object.Member("\"name\"") += JsonText(port.name());
  object.Member("\"datatype\"") += Cat("\"", port.datatype(), "\"");
  object.Member("\"shape\"") += Cat(std::span(port.shape().data(), port.shape_size()));
  return object;
}

void AppendTexts(std::string& json, const google::protobuf::RepeatedPtrField<std::string>& texts) {
  JsonSequence list(json, "[]");
  for (const std::string& text : texts) list.Item() += JsonText(text);
  list.End();
}

class RestInfer : public RestInference {
 public:
  using RestInference::RestInference;

  Invocation Decode(Servable& servable) override {
    std::string body = TakeBody();
    std::string binary;
    if (!call_->json_length.empty()) {
      size_t length = 0;
      Require(absl::SimpleAtoi(call_->json_length, &length) && length <= body.size(),
              "Inference-Header-Content-Length must be the size of the JSON at the front of the body");
      binary = std::exchange(body, body.substr(0, length));
      unread_ = std::string_view(binary).substr(length);
    }
    JsonDocument document(std::move(body));
    document.ForEachMember(
        [&](std::string_view key, JsonValue& value) { InContext([&] { ReadMember(key, value); }, key); });
    Require(unread_.empty(), "the body has ", unread_.size(),
            " bytes more than the inputs' binary_data_size");
    // An input's datatype may follow its data.
    size_t index = 0;
    document.ForEachMember([&](std::string_view key, JsonValue& value) {
      if (key == "inputs") value.ForEachItem([&](JsonValue& input) { ReadData(index++, input); });
    });
    Invocation invocation = BindInfer(servable, request_, [&](int at, DType dtype, const Shape& shape) {
      const Elements& given = elements_[at];
      if (given.raw) return TensorFromRaw(dtype, shape, *given.raw);
      Require(given.listed.has_value(), "it has no data");
      Require(given.listed.elements() == shape.elements(), "a ", dtype, shape, " tensor cannot have ",
              given.listed.elements(), " values");
      return given.listed.Reshaped(shape);
    });
    elements_.clear();
    return invocation;
  }

  void Encode(const Servable& servable, const Endpoint& endpoint, std::span<const Tensor> outputs) override {
    const oip::InferResponse response = DescribeOutputs(servable, endpoint, request_, outputs);
    std::string binary;
    bool has_binary = false;
    JsonSequence whole(reply_.body, "{}");
    whole.Member("\"model_name\"") += JsonText(response.model_name());
    whole.Member("\"model_version\"") += JsonText(response.model_version());
    whole.Member("\"id\"") += JsonText(response.id());
    JsonSequence list(whole.Member("\"outputs\""), "[]");
    for (int index = 0; index < response.outputs_size(); ++index) {
      JsonSequence object = BeginPort(list.Item(), response.outputs(index));
      const std::optional<bool> own = index < std::ssize(wants_binary_) ? wants_binary_[index] : std::nullopt;
      if (own.value_or(all_want_binary_)) {
        has_binary = true;
        const size_t before = binary.size();
        AppendRaw(binary, outputs[index]);
        object.Member("\"parameters\"") += Cat("{\"binary_data_size\":", binary.size() - before, "}");
      } else {
        AppendJsonTensor(object.Member("\"data\""), outputs[index].Reshaped({outputs[index].elements()}));
      }
      object.End();
    }
    list.End();
    whole.End();
    if (!has_binary) return;
    reply_.type = "application/octet-stream";
    reply_.fields = Cat("Inference-Header-Content-Length: ", reply_.body.size(), "\r\n");
    reply_.body += binary;
  }

 private:
  // An input has one of these.
  struct Elements {
    Tensor listed;
    std::optional<std::string_view> raw;
  };

  // Some clients write null for what they leave out.
  void ReadMember(std::string_view key, JsonValue& value) {
    if (value.is_null()) return;
    if (key == "id") return request_.set_id(std::string(value.Text()));
    if (key == "inputs") return value.ForEachItem([&](JsonValue& input) { ReadInput(input); });
    if (key == "outputs") return value.ForEachItem([&](JsonValue& output) { ReadOutput(output); });
    if (key != "parameters") return value.Skip();
    value.ForEachMember([&](std::string_view name, JsonValue& parameter) {
      if (name == "binary_data_output") all_want_binary_ = parameter.As<bool>();
      if (name != "signature_name") return parameter.Skip();
      oip::InferRequest::Parameter& added = *request_.add_parameters();
      added.set_key(std::string(name));
      added.mutable_value()->set_string_param(std::string(parameter.Text()));
    });
  }

  void ReadInput(JsonValue& input) {
    oip::Port& port = *request_.add_inputs();
    Elements& elements = elements_.emplace_back();
    input.ForEachMember([&](std::string_view key, JsonValue& value) {
      if (key == "data" || value.is_null()) return;
      if (key == "name") return port.set_name(std::string(value.Text()));
      if (key == "datatype") return port.set_datatype(std::string(value.Text()));
      if (key == "shape")
        return value.ForEachItem([&](JsonValue& size) { port.add_shape(size.As<int64_t>()); });
      if (key != "parameters") return value.Skip();
      value.ForEachMember([&](std::string_view name, JsonValue& parameter) {
        if (name != "binary_data_size") return parameter.Skip();
        const auto size = static_cast<size_t>(parameter.As<int64_t>());
        Require(size <= unread_.size(), "a binary_data_size is ", size, " but only ", unread_.size(),
                " bytes follow the JSON");
        elements.raw = unread_.substr(0, size);
        unread_.remove_prefix(size);
      });
    });
    // Here, since millions of empty objects would take far more memory than their text.
    Require(!port.name().empty() && !port.datatype().empty(), "each input needs a name and a datatype");
  }

  void ReadOutput(JsonValue& output) {
    oip::InferRequest::Output& added = *request_.add_outputs();
    std::optional<bool>& wants_binary = wants_binary_.emplace_back();
    output.ForEachMember([&](std::string_view key, JsonValue& value) {
      if (key == "name") return added.set_name(std::string(value.Text()));
      if (key != "parameters" || value.is_null()) return value.Skip();
      value.ForEachMember([&](std::string_view name, JsonValue& parameter) {
        if (name == "binary_data") wants_binary = parameter.As<bool>();
        added.add_parameters()->set_key(std::string(name));
        parameter.Skip();
      });
    });
    Require(!added.name().empty(), "each output needs a name");
  }

  void ReadData(size_t index, JsonValue& input) {
    const oip::Port& port = request_.inputs(static_cast<int>(index));
    input.ForEachMember([&](std::string_view key, JsonValue& value) {
      if (key != "data" || value.is_null()) return;
      const auto read = [&] {
        JsonTensorReader reader(DTypeOfDatatype(port.datatype()));
        reader.Add(value);
        return reader.TakeSole();
      };
      elements_[index].listed = InContext(read, "input '", port.name(), "'");
    });
  }

  oip::InferRequest request_;
  std::vector<Elements> elements_;
  std::string_view unread_;
  bool all_want_binary_ = false;
  // For each output that is named.
  std::vector<std::optional<bool>> wants_binary_;
};

}  // namespace

std::unique_ptr<Inference> MakeRestInfer(const Host& host, RestCall call, ModelChoice choice) {
  return std::make_unique<RestInfer>(host, std::move(call), std::move(choice), Api::kInfer);
}

std::string OpenServerAsJson() {
  const oip::ServerMetadata server = DescribeOpenServer();
  std::string json = Cat("{\"name\":", JsonText(server.name()), ",\"version\":", JsonText(server.version()),
                         ",\"extensions\":");
  AppendTexts(json, server.extensions());
  return json += '}';
}

std::string OpenModelAsJson(const ModelSet& models, const ModelChoice& choice) {
  const oip::ModelMetadata model = DescribeOpenModel(models, choice);
  std::string json;
  JsonSequence whole(json, "{}");
  whole.Member("\"name\"") += JsonText(model.name());
  whole.Member("\"platform\"") += JsonText(model.platform());
  AppendTexts(whole.Member("\"versions\""), model.versions());
  for (const auto& [key, ports] :
       {std::pair("\"inputs\"", &model.inputs()), {"\"outputs\"", &model.outputs()}}) {
    JsonSequence list(whole.Member(key), "[]");
    for (const oip::Port& port : *ports) BeginPort(list.Item(), port).End();
    list.End();
  }
  whole.End();
  return json;
}

}  // namespace runnel::serving
