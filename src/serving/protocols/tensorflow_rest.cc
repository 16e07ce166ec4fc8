// The bodies of TensorFlow Serving's REST API.

#include <google/protobuf/util/json_util.h>

#include "formats/json/reader.h"
#include "formats/json/writer.h"
#include "formats/tensor_proto.h"
#include "proto/example.pb.h"
#include "serving/model/requests.h"
#include "serving/protocols/descriptions.h"
#include "serving/protocols/rest.h"

namespace runnel::serving {
namespace {

// Gathers a signature's inputs, from rows or from columns.
class InputReaders {
 public:
  explicit InputReaders(const ServedSignature& signature)
      : signature_(signature), ports_(signature.interface.inputs) {
    readers_.reserve(ports_.size());
    for (const ModelPort& port : ports_)
      InContext([&] { readers_.emplace_back(port.spec.dtype); }, "input '", port.name, "'");
  }

  // One row, or all the columns: an object of inputs by name, or else the value of the only input.
  void Add(JsonValue& value, bool is_row) {
    ++count_;
    if (!value.is_object()) {
      Require(ports_.size() == 1, "the signature '", signature_.name, "' has ", ports_.size(),
              " inputs, but they are not named; send an object with a member for each");
      return ForInput(0, [&] { readers_[0].Add(value); });
    }
    value.ForEachMember([&](std::string_view name, JsonValue& member) {
      if (name == "b64" && ports_.size() == 1 && ports_[0].name != name)
        return ForInput(0, [&] { readers_[0].AddBase64(member); });
      // TensorFlow Serving overlooks a column that the signature lacks, but not a row's member.
      if (!is_row && !std::ranges::binary_search(ports_, name, std::less(), &ModelPort::name))
        return member.Skip();
      const size_t index = signature_.IndexOfInput(name);
      ForInput(index, [&] { readers_[index].Add(member); });
    });
  }

  std::vector<Tensor> Take(bool as_rows) {
    std::vector<Tensor> inputs(ports_.size());
    for (size_t index = 0; index < ports_.size(); ++index) {
      if (readers_[index].count() == 0) continue;
      Require(readers_[index].count() == count_, "input '", ports_[index].name,
              "': the last instance lacks it");
      InContext([&] { inputs[index] = as_rows ? readers_[index].TakeStacked() : readers_[index].TakeSole(); },
                "input '", ports_[index].name, "'");
    }
    return inputs;
  }

 private:
  template <class Read>
  void ForInput(size_t index, const Read& read) {
    Require(readers_[index].count() == count_ - 1, "input '", ports_[index].name,
            "' must be given once, and in every instance");
    InContext(read, "input '", ports_[index].name, "'");
  }

  const ServedSignature& signature_;
  const std::vector<ModelPort>& ports_;
  std::vector<JsonTensorReader> readers_;
  int64_t count_ = 0;
};

// Writes the outputs as an object, or the only one alone. With no `row` it writes them whole.
class OutputWriter {
 public:
  OutputWriter(const std::vector<ModelPort>& ports, std::span<const Tensor> outputs)
      : ports_(ports), outputs_(outputs) {
    for (size_t index = 0; ports.size() > 1 && index < ports.size(); ++index)
      keys_.push_back(JsonText(ports[index].name));
  }

  int64_t CountRows() const {
    for (size_t index = 0; index < outputs_.size(); ++index) {
      Require(outputs_[index].rank() > 0 && outputs_[index].dim(0) == outputs_[0].dim(0), "the output '",
              ports_[index].name, "' is ", outputs_[index],
              ", so the outputs do not form rows; send \"inputs\" in place of \"instances\"");
    }
    // Even rows that hold nothing take text.
    CheckRoomFor(3 * static_cast<double>(outputs_[0].dim(0)));
    return outputs_[0].dim(0);
  }

  void Append(std::string& json, std::optional<int64_t> row) const {
    if (keys_.empty()) return AppendOne(json, 0, row);
    JsonSequence object(json, "{}");
    for (size_t index = 0; index < keys_.size(); ++index) AppendOne(object.Member(keys_[index]), index, row);
    object.End();
  }

 private:
  void AppendOne(std::string& json, size_t index, std::optional<int64_t> row) const {
    const Base64 base64 = ports_[index].name.ends_with("_bytes") ? Base64::kAll : Base64::kUnlessUtf8;
    InContext(
        [&] {
          row ? AppendJsonRow(json, outputs_[index], *row, base64)
              : AppendJsonTensor(json, outputs_[index], base64);
        },
        "output '", ports_[index].name, "'");
  }

  const std::vector<ModelPort>& ports_;
  const std::span<const Tensor> outputs_;
  std::vector<std::string> keys_;
};

class RestPredict : public RestInference {
 public:
  using RestInference::RestInference;

  Invocation Decode(Servable& servable) override {
    JsonDocument body(TakeBody());
    // The signature gives the dtypes, and its name may come last.
    std::string name;
    int forms = 0;
    body.ForEachMember([&](std::string_view key, JsonValue& value) {
      if (key == "signature_name") {
        name = InContext([&] { return value.Text(); }, key);
      } else if (key == "instances" || key == "inputs") {
        has_rows_ = key == "instances";
        ++forms;
      } else {
        value.Skip();
      }
    });
    Require(forms == 1, "the body must have one of \"instances\" and \"inputs\", but has ", forms);
    const ServedSignature& signature = servable.signatures().Get(name, Code::kInvalidArgument);
    InputReaders readers(signature);
    body.ForEachMember([&](std::string_view key, JsonValue& value) {
      if (key == "inputs") readers.Add(value, false);
      if (key != "instances") return;
      int64_t rows = 0;
      Require(value.is_list(), "\"instances\" must be a list");
      value.ForEachItem(
          [&](JsonValue& row) { InContext([&] { readers.Add(row, true); }, "instance ", rows++); });
      Require(rows > 0, "\"instances\" is empty");
    });
    return servable.Bind(signature, readers.Take(has_rows_));
  }

  void Encode(const Servable& /*servable*/, const Endpoint& endpoint,
              std::span<const Tensor> outputs) override {
    const OutputWriter writer(endpoint.interface.outputs, outputs);
    std::string& json = reply_.body = has_rows_ ? "{\"predictions\":" : "{\"outputs\":";
    if (has_rows_) {
      JsonSequence list(json, "[]");
      for (int64_t row = 0, rows = writer.CountRows(); row < rows; ++row) writer.Append(list.Item(), row);
      list.End();
    } else {
      writer.Append(json, std::nullopt);
    }
    json += "}\n";
  }

 private:
  bool has_rows_ = false;
};

// The token decides the kind: 1 is an int64, and 1.0 a float.
void AddToFeature(JsonValue& value, proto::Feature& feature) {
  const proto::Feature::KindCase before = feature.kind_case();
  if (value.is_text() || value.is_object()) {
    feature.mutable_bytes_list()->add_value(value.Bytes());
  } else if (value.is_bool() || value.is_integer()) {
    feature.mutable_int64_list()->add_value(value.is_bool() ? int64_t{value.As<bool>()}
                                                            : value.As<int64_t>());
  } else {
    feature.mutable_float_list()->add_value(value.As<float>());
  }
  Require(before == proto::Feature::KIND_NOT_SET || before == feature.kind_case(), value.Describe(),
          " is of another kind than the values before it; write every float with a point");
}

std::string SerializeExample(JsonValue& object) {
  proto::Example example;
  object.ForEachMember([&](std::string_view name, JsonValue& value) {
    proto::Features::Entry& entry = *example.mutable_features()->add_feature();
    entry.set_key(std::string(name));
    proto::Feature& feature = *entry.mutable_value();
    const auto add = [&](JsonValue& item) { AddToFeature(item, feature); };
    InContext([&] { value.is_list() ? value.ForEachItem(add) : add(value); }, "feature '", name, "'");
  });
  return example.SerializeAsString();
}

class RestExamples : public RestInference {
 public:
  using RestInference::RestInference;

  Invocation Decode(Servable& servable) override {
    wire::ExamplesRequest request;
    wire::Input::Examples& list = *request.mutable_input()->mutable_example_list_with_context();
    JsonDocument(TakeBody()).ForEachMember([&](std::string_view key, JsonValue& value) {
      const auto read = [&] {
        if (key == "signature_name")
          return request.mutable_model_spec()->set_signature_name(std::string(value.Text()));
        if (key == "context") return list.set_context(SerializeExample(value));
        if (key != "examples") return value.Skip();
        value.ForEachItem([&](JsonValue& example) {
          list.add_examples(SerializeExample(example));
          CheckDecodedSize(CountDecodedBytes(request.input()), most_bytes_);
        });
      };
      InContext(read, key);
    });
    CheckDecodedSize(CountDecodedBytes(request.input()), most_bytes_);
    examples_ = list.examples_size();
    return BindExamples(servable, api, request);
  }

  void Encode(const Servable& /*servable*/, const Endpoint& endpoint,
              std::span<const Tensor> outputs) override {
    std::string& json = reply_.body = "{\"results\":";
    JsonSequence results(json, "[]");
    if (api == Api::kRegress) {
      wire::RegressionResult result;
      ReadRegressions(examples_, outputs, result);
      for (const auto& regression : result.regressions())
        AppendJsonTensor(results.Item(), Tensor::Scalar(regression.value()));
    } else {
      wire::ClassificationResult result;
      ReadClasses(*endpoint.signature, examples_, outputs, result);
      for (const auto& classes : result.classifications()) AppendClasses(results.Item(), classes);
    }
    results.End();
    json += "}\n";
  }

 private:
  static void AppendClasses(std::string& json, const wire::ClassificationResult::Classes& classes) {
    JsonSequence list(json, "[]");
    for (const auto& one : classes.classes()) {
      JsonSequence pair(list.Item(), "[]");
      AppendJsonTensor(pair.Item(), Tensor::Scalar(one.label()));
      AppendJsonTensor(pair.Item(), Tensor::Scalar(one.score()));
      pair.End();
    }
    list.End();
  }

  int64_t examples_ = 0;
};

std::string MessageAsJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(message, &json, options);
  if (!status.ok()) throw Internal("cannot write a ", message.GetTypeName(), " as JSON: ", status.ToString());
  return json;
}

}  // namespace

std::unique_ptr<Inference> MakeRestPredict(const Host& host, RestCall call, ModelChoice choice) {
  return std::make_unique<RestPredict>(host, std::move(call), std::move(choice), Api::kPredict);
}

std::unique_ptr<Inference> MakeRestExamples(const Host& host, RestCall call, ModelChoice choice, Api api) {
  return std::make_unique<RestExamples>(host, std::move(call), std::move(choice), api);
}

std::string StatusAsJson(const ModelReport& model) { return MessageAsJson(DescribeStatus(model)); }

std::string MetadataAsJson(const Servable& servable) {
  wire::ModelSpec spec;
  DescribeVersion(servable, "", spec);
  wire::SignatureDefMap signatures;
  ParseBytes(servable.signatures().definitions, signatures);
  return Cat("{\"model_spec\":", MessageAsJson(spec),
             ",\"metadata\":{\"signature_def\":", MessageAsJson(signatures), "}}");
}

std::string ExampleAsJson(const ServedSignature& signature) {
  const std::vector<Tensor> inputs = ExampleInputs(signature);
  std::string json = "{\"inputs\":";
  JsonSequence object(json, "{}");
  for (size_t index = 0; index < inputs.size(); ++index)
    AppendJsonTensor(object.Member(JsonText(signature.interface.inputs[index].name)), inputs[index]);
  object.End();
  return json += '}';
}

}  // namespace runnel::serving
