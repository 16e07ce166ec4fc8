// TensorFlow Serving's PredictionService and ModelService.

#include "formats/tensor_proto.h"
#include "serving/model/requests.h"
#include "serving/protocols/descriptions.h"
#include "serving/protocols/grpc_inference.h"
#include "serving/protocols/server_status.h"

namespace runnel::serving {
namespace {

ModelChoice ChoiceOfSpec(const wire::ModelSpec& spec) {
  return {spec.name(), spec.has_version() ? std::optional(spec.version().value()) : std::nullopt,
          spec.version_label()};
}

class GrpcPredict : public GrpcInference<wire::PredictRequest> {
 public:
  GrpcPredict(const Host& host, const Call& call)
      : GrpcInference(call), replies_as_content_(host.replies_as_content) {
    model = ChoiceOfSpec(request_.model_spec());
    NoteDecodedSize(host, CountDecodedBytes(request_));
  }

  Invocation Decode(Servable& servable) override { return BindPredict(servable, request_); }

  void Encode(const Servable& servable, const Endpoint& endpoint, std::span<const Tensor> outputs) override {
    wire::PredictResponse response;
    DescribeVersion(servable, endpoint.signature->name, *response.mutable_model_spec());
    for (size_t index = 0; index < outputs.size(); ++index) {
      wire::TensorEntry& output = *response.add_outputs();
      output.set_key(endpoint.interface.outputs[index].name);
      (replies_as_content_ ? TensorToProto : TensorToListedProto)(outputs[index], *output.mutable_value());
    }
    reply_ = EncodeMessage(response);
  }

 private:
  const bool replies_as_content_;
};

class GrpcExamples : public GrpcInference<wire::ExamplesRequest> {
 public:
  GrpcExamples(const Host& host, const Call& call, Api kind) : GrpcInference(call) {
    api = kind;
    model = ChoiceOfSpec(request_.model_spec());
    NoteDecodedSize(host, CountDecodedBytes(request_.input()));
  }

  Invocation Decode(Servable& servable) override { return BindExamples(servable, api, request_); }

  void Encode(const Servable& servable, const Endpoint& endpoint, std::span<const Tensor> outputs) override {
    const auto finish = [&](auto& response) {
      DescribeVersion(servable, endpoint.signature->name, *response.mutable_model_spec());
      reply_ = EncodeMessage(response);
    };
    if (api == Api::kClassify) {
      wire::ClassificationResponse response;
      ReadClasses(*endpoint.signature, CountExamples(request_.input()), outputs, *response.mutable_result());
      finish(response);
    } else {
      wire::RegressionResponse response;
      ReadRegressions(CountExamples(request_.input()), outputs, *response.mutable_result());
      finish(response);
    }
  }
};

class GrpcTasks : public GrpcInference<wire::MultiInferenceRequest> {
 public:
  GrpcTasks(const Host& host, const Call& call) : GrpcInference(call) {
    api = Api::kMultiInference;
    Require(!request_.tasks().empty(), "the request has no tasks");
    model = ChoiceOfSpec(request_.tasks(0).model_spec());
    NoteDecodedSize(host, CountDecodedBytes(request_.input()));
  }

  Invocation Decode(Servable& servable) override { return BindTasks(servable, request_); }

  void Encode(const Servable& servable, const Endpoint& /*endpoint*/,
              std::span<const Tensor> outputs) override {
    const int64_t examples = CountExamples(request_.input());
    wire::MultiInferenceResponse response;
    for (const wire::MultiInferenceRequest::Task& task : request_.tasks()) {
      const ServedSignature& signature =
          servable.signatures().Get(task.model_spec().signature_name(), Code::kInternal);
      wire::MultiInferenceResponse::Result& result = *response.add_results();
      DescribeVersion(servable, signature.name, *result.mutable_model_spec());
      ApiOfTask(task) == Api::kClassify
          ? ReadClasses(signature, examples, outputs, *result.mutable_classification_result())
          : ReadRegressions(examples, outputs, *result.mutable_regression_result());
    }
    reply_ = EncodeMessage(response);
  }
};

wire::GetModelMetadataResponse ReadMetadata(const Host& host, const wire::GetModelMetadataRequest& request) {
  constexpr char kField[] = "signature_def";
  Require(!request.metadata_field().empty(), "the request names no metadata_field; ask for ", kField);
  for (const std::string& field : request.metadata_field())
    Require(field == kField, "there is no metadata_field '", field, "'; ask for ", kField);
  const std::shared_ptr<Servable> servable = host.models.Find(ChoiceOfSpec(request.model_spec()));
  wire::GetModelMetadataResponse response;
  DescribeVersion(*servable, "", *response.mutable_model_spec());
  wire::GetModelMetadataResponse::Entry& entry = *response.add_metadata();
  entry.set_key(kField);
  entry.mutable_value()->set_type_url("type.googleapis.com/tensorflow.serving.SignatureDefMap");
  entry.mutable_value()->set_value(servable->signatures().definitions);
  return response;
}

void Reload(Host& host, const Call& call) {
  host.check_operator(*call);
  auto models = ModelsFromProto(TakeRequest<wire::ReloadConfigRequest>(*call).config());
  if (!models) throw InvalidArgument("the request's config has no model_config_list");
  WorkOn(call, Runs::kOnOwnThread, [&host, call, list = *std::move(models)] {
    host.models.Configure(list);
    wire::ReloadConfigResponse response;
    response.mutable_status();
    call->Reply(EncodeMessage(response));
  });
}

}  // namespace

void AddTensorFlowMethods(Host& host, RpcServer::Methods& methods) {
  const std::string predictions = "/tensorflow.serving.PredictionService/";
  const std::string models = "/tensorflow.serving.ModelService/";
  methods[predictions + "Predict"] = InferenceHandler<GrpcPredict>(host);
  methods[predictions + "Classify"] = InferenceHandler<GrpcExamples>(host, Api::kClassify);
  methods[predictions + "Regress"] = InferenceHandler<GrpcExamples>(host, Api::kRegress);
  methods[predictions + "MultiInference"] = InferenceHandler<GrpcTasks>(host);
  methods[predictions + "GetModelMetadata"] = [&host](const Call& call) {
    call->Reply(EncodeMessage(ReadMetadata(host, TakeRequest<wire::GetModelMetadataRequest>(*call))));
  };
  methods[models + "GetModelStatus"] = [&host](const Call& call) {
    const ModelChoice choice = ChoiceOfSpec(TakeRequest<wire::GetModelMetadataRequest>(*call).model_spec());
    call->Reply(EncodeMessage(DescribeStatus(host.models.Report(choice))));
  };
  methods[models + "HandleReloadConfigRequest"] = [&host](const Call& call) { Reload(host, call); };
  methods[kDescribeModelsMethod] = [&host](const Call& call) {
    call->Reply(EncodeMessage(DescribeServer(host)));
  };
}

}  // namespace runnel::serving
