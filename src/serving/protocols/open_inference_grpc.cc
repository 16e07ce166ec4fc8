// inference.GRPCInferenceService.

#include <utility>

#include "serving/protocols/grpc_inference.h"
#include "serving/protocols/open_inference.h"
#include "tensor/dispatch.h"

namespace runnel::serving {
namespace {

template <class T>
const auto& ListOfContents(const oip::Contents& contents) {
  if constexpr (std::is_same_v<T, std::string>) {
    return contents.bytes_contents();
  } else if constexpr (std::is_same_v<T, bool>) {
    return contents.bool_contents();
  } else if constexpr (std::is_same_v<T, float>) {
    return contents.fp32_contents();
  } else if constexpr (std::is_same_v<T, double>) {
    return contents.fp64_contents();
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return contents.int64_contents();
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    return contents.uint64_contents();
  } else if constexpr (std::is_signed_v<T>) {
    return contents.int_contents();
  } else {
    return contents.uint_contents();
  }
}

Tensor TensorFromContents(DType dtype, const Shape& shape, const oip::Contents& contents) {
  Require(dtype != DType::kHalf && dtype != DType::kBFloat16,
          "16-bit floats travel only in raw_input_contents");
  return Dispatch<Join<Join<NativeFloatTypes, IntegerTypes>, Types<bool, std::string>>>(
      dtype, [&]<class T>() {
        const auto& list = ListOfContents<T>(contents);
        Require(list.size() == shape.elements(), "a ", dtype, shape, " tensor cannot have ", list.size(),
                " values");
        Tensor tensor(dtype, shape);
        std::transform(list.begin(), list.end(), tensor.mutable_data<T>(), [&](const auto& value) {
          if constexpr (std::is_integral_v<T> && sizeof(T) < sizeof(value))
            Require(std::in_range<T>(value), value, " is no ", dtype);
          return static_cast<T>(value);
        });
        tensor.CountText();
        return tensor;
      });
}

class GrpcInfer : public GrpcInference<oip::InferRequest> {
 public:
  GrpcInfer(const Host& /*host*/, const Call& call) : GrpcInference(call) {
    api = Api::kInfer;
    model = ChoiceOfNames(request_.model_name(), request_.model_version());
  }

  Invocation Decode(Servable& servable) override {
    const auto& raw = request_.raw_input_contents();
    Require(raw.empty() || raw.size() == request_.inputs_size(), "the request has ", request_.inputs_size(),
            " inputs but ", raw.size(), " raw_input_contents");
    return BindInfer(servable, request_, [&](int index, DType dtype, const Shape& shape) {
      return raw.empty() ? TensorFromContents(dtype, shape, request_.inputs(index).contents())
                         : TensorFromRaw(dtype, shape, raw[index]);
    });
  }

  void Encode(const Servable& servable, const Endpoint& endpoint, std::span<const Tensor> outputs) override {
    oip::InferResponse response = DescribeOutputs(servable, endpoint, request_, outputs);
    for (const Tensor& output : outputs) AppendRaw(*response.add_raw_output_contents(), output);
    reply_ = EncodeMessage(response);
  }
};

void ReplyYesOrNo(ServerCall& call, bool yes) {
  oip::Answer answer;
  answer.set_yes(yes);
  call.Reply(EncodeMessage(answer));
}

ModelChoice ChoiceOfCall(ServerCall& call) {
  const auto request = TakeRequest<oip::ModelName>(call);
  return ChoiceOfNames(request.name(), request.version());
}

}  // namespace

void AddOpenInferenceMethods(Host& host, RpcServer::Methods& methods) {
  const std::string service = "/inference.GRPCInferenceService/";
  methods[service + "ServerLive"] = [](const Call& call) { ReplyYesOrNo(*call, true); };
  methods[service + "ServerReady"] = [&host](const Call& call) { ReplyYesOrNo(*call, host.IsReady()); };
  methods[service + "ModelReady"] = [&host](const Call& call) {
    const ModelChoice choice = ChoiceOfCall(*call);
    ReplyYesOrNo(*call, !host.is_stopping && Capture([&] { host.models.Find(choice); }).ok());
  };
  methods[service + "ServerMetadata"] = [](const Call& call) {
    call->Reply(EncodeMessage(DescribeOpenServer()));
  };
  methods[service + "ModelMetadata"] = [&host](const Call& call) {
    call->Reply(EncodeMessage(DescribeOpenModel(host.models, ChoiceOfCall(*call))));
  };
  methods[service + "ModelInfer"] = InferenceHandler<GrpcInfer>(host);
}

}  // namespace runnel::serving
