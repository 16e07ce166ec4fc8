#include "serving/model/requests.h"

#include <algorithm>
#include <set>

#include "formats/tensor_proto.h"

namespace runnel::serving {
namespace {

constexpr std::string_view kClassifyMethod = "tensorflow/serving/classify";
constexpr std::string_view kRegressMethod = "tensorflow/serving/regress";

const wire::Input::Examples& ExamplesOf(const wire::Input& input) {
  return input.has_example_list() ? input.example_list() : input.example_list_with_context();
}

Tensor SerializedExamples(const wire::Input& input) {
  const wire::Input::Examples& list = ExamplesOf(input);
  Require(!list.examples().empty(), "Input is empty; send at least one example");
  Tensor tensor(DType::kString, {list.examples_size()});
  // Joined messages merge, and an example's own features win.
  std::transform(list.examples().begin(), list.examples().end(), tensor.mutable_data<std::string>(),
                 [&](const std::string& example) { return list.context() + example; });
  tensor.CountText();
  return tensor;
}

bool HasOutput(const ServedSignature& signature, std::string_view name) {
  return std::ranges::count(signature.interface.outputs, name, &ModelPort::name) > 0;
}

Invocation BindSerialized(Servable& servable, Api api, const std::string& signature_name,
                          const Tensor& examples) {
  const ServedSignature& signature = servable.signatures().Get(signature_name, Code::kInvalidArgument);
  const std::string_view method = api == Api::kClassify ? kClassifyMethod : kRegressMethod;
  Require(!servable.checks_methods() || signature.method == method, "the signature '", signature.name,
          "' has the method_name '", signature.method, "', and not '", method, "'");
  std::vector<std::string> outputs{"outputs"};
  if (api == Api::kClassify) outputs = {"classes", "scores"};
  std::erase_if(outputs, [&](const std::string& name) { return !HasOutput(signature, name); });
  const std::vector<ModelPort>& inputs = signature.interface.inputs;
  Require(inputs.size() == 1 && inputs[0].name == "inputs" && !outputs.empty(), "the signature '",
          signature.name, "' does not take tf.Examples as 'inputs' and give ",
          api == Api::kClassify ? "'classes' or 'scores'" : "'outputs'", "; name another, or call predict");
  return servable.Bind(signature, {examples}, outputs);
}

const Tensor& TakeOutput(std::span<const Tensor>& outputs) {
  const Tensor& first = outputs.front();
  outputs = outputs.subspan(1);
  return first;
}

}  // namespace

double CountDecodedBytes(const wire::PredictRequest& request) {
  double bytes = 0;
  for (const wire::TensorEntry& input : request.inputs()) {
    const proto::TensorProto& tensor = input.value();
    double elements = 1;
    for (const auto& dim : tensor.tensor_shape().dim())
      elements *= static_cast<double>(std::max<int64_t>(dim.size(), 0));
    const size_t plain_size = PlainSize(static_cast<DType>(tensor.dtype()));
    bytes += elements * static_cast<double>(plain_size > 0 ? plain_size : sizeof(std::string));
    if (const int listed = tensor.string_val_size(); listed > 0 && elements > listed)
      bytes += (elements - listed) * static_cast<double>(tensor.string_val(listed - 1).size());
  }
  return bytes;
}

double CountDecodedBytes(const wire::Input& input) {
  return static_cast<double>(CountExamples(input)) *
         static_cast<double>(ExamplesOf(input).context().size() + sizeof(std::string));
}

int64_t CountExamples(const wire::Input& input) { return ExamplesOf(input).examples_size(); }

std::vector<Tensor> TakeInputs(const ServedSignature& signature, wire::PredictRequest& request) {
  std::vector<Tensor> inputs(signature.interface.inputs.size());
  for (wire::TensorEntry& input : *request.mutable_inputs()) {
    const size_t index = signature.IndexOfInput(input.key());
    inputs[index] = InContext(
        [&] {
          // A handle would let a caller name any of the model's variables and tables.
          Require(input.value().dtype() != proto::DT_RESOURCE && input.value().dtype() != proto::DT_VARIANT,
                  "a request cannot hold a resource or a variant");
          return TakeTensorFromProto(*input.mutable_value());
        },
        "input '", input.key(), "'");
    // Of several keys for one tensor, the last in the request counts.
    const std::vector<ModelPort>& ports = signature.interface.inputs;
    for (size_t other = index + 1; ports[index].is_superseded && other < ports.size(); ++other) {
      if (ports[other].tensor == ports[index].tensor) inputs[other] = inputs[index];
    }
  }
  request.clear_inputs();
  return inputs;
}

Invocation BindPredict(Servable& servable, wire::PredictRequest& request) {
  const ServedSignature& signature =
      servable.signatures().Get(request.model_spec().signature_name(), Code::kFailedPrecondition);
  const std::vector<std::string> outputs(request.output_filter().begin(), request.output_filter().end());
  return servable.Bind(signature, TakeInputs(signature, request), outputs);
}

Invocation BindExamples(Servable& servable, Api api, const wire::ExamplesRequest& request) {
  servable.traffic().statistics.examples.Observe(static_cast<double>(CountExamples(request.input())));
  return BindSerialized(servable, api, request.model_spec().signature_name(),
                        SerializedExamples(request.input()));
}

Api ApiOfTask(const wire::MultiInferenceRequest::Task& task) {
  if (task.method_name() == kClassifyMethod) return Api::kClassify;
  if (task.method_name() == kRegressMethod) return Api::kRegress;
  throw Unimplemented("a task cannot have the method_name '", task.method_name(), "'; use ", kClassifyMethod,
                      " or ", kRegressMethod);
}

Invocation BindTasks(Servable& servable, const wire::MultiInferenceRequest& request) {
  Require(!request.tasks().empty(), "the request has no tasks");
  servable.traffic().statistics.examples.Observe(static_cast<double>(CountExamples(request.input())));
  const Tensor examples = SerializedExamples(request.input());
  std::vector<Invocation> parts;
  std::set<const ServedSignature*> seen;
  for (const wire::MultiInferenceRequest::Task& task : request.tasks()) {
    Require(task.model_spec().name() == request.tasks(0).model_spec().name(),
            "all the tasks of a request must name one model");
    parts.push_back(BindSerialized(servable, ApiOfTask(task), task.model_spec().signature_name(), examples));
    const ServedSignature* const signature = parts.back().endpoint->signature;
    Require(seen.insert(signature).second, "two tasks name the signature '", signature->name, "'");
  }
  return servable.Join(std::move(parts));
}

void ReadClasses(const ServedSignature& signature, int64_t examples, std::span<const Tensor>& outputs,
                 wire::ClassificationResult& result) {
  const Tensor* const labels = HasOutput(signature, "classes") ? &TakeOutput(outputs) : nullptr;
  const Tensor* const scores = HasOutput(signature, "scores") ? &TakeOutput(outputs) : nullptr;
  const Shape& shape = (labels != nullptr ? labels : scores)->shape();
  const auto check = [&](const Tensor* output, const char* name, DType dtype) {
    if (output == nullptr) return;
    Require(output->dtype() == dtype && output->rank() == 2 && output->dim(0) == examples &&
                output->shape() == shape,
            "the output '", name, "' must be ", dtype, "[", examples, ",classes] but is ", *output);
  };
  check(labels, "classes", DType::kString);
  check(scores, "scores", DType::kFloat);
  for (int64_t example = 0, at = 0; example < examples; ++example) {
    wire::ClassificationResult::Classes& classes = *result.add_classifications();
    for (const int64_t end = at + shape[1]; at < end; ++at) {
      wire::ClassificationResult::Class& added = *classes.add_classes();
      if (labels != nullptr) added.set_label(labels->data<std::string>()[at]);
      if (scores != nullptr) added.set_score(scores->data<float>()[at]);
    }
  }
}

void ReadRegressions(int64_t examples, std::span<const Tensor>& outputs, wire::RegressionResult& result) {
  const Tensor& values = TakeOutput(outputs);
  Require(values.dtype() == DType::kFloat &&
              (values.shape() == Shape{examples} || values.shape() == Shape{examples, 1}),
          "the output 'outputs' must be float[", examples, "] or float[", examples, ",1] but is ", values);
  for (const float value : values.span<float>()) result.add_regressions()->set_value(value);
}

}  // namespace runnel::serving
