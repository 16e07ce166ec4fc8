#include "serving/model/warm_up.h"

#include <algorithm>

#include "base/paths.h"
#include "formats/record_file.h"
#include "formats/tensor_proto.h"
#include "serving/model/requests.h"

namespace runnel::serving {
namespace {

// TensorFlow Serving's limit.
constexpr size_t kMostWarmUpRecords = 1000;
// Zeros may send a model into a loop that never ends.
constexpr std::chrono::seconds kTimeForZeros(10);

void ForEachRecord(const std::string& folder, absl::FunctionRef<void(wire::PredictionLog& log)> visit) {
  const std::string path = JoinPath(folder, "assets.extra/tf_serving_warmup_requests");
  if (!FileExists(path)) return;
  RecordFile file(path, Compression::kNone);
  for (size_t index = 0; const std::optional<std::string> record = file.ReadTfRecord(); ++index) {
    Require(index < kMostWarmUpRecords, "'", path, "' has over ", kMostWarmUpRecords, " records; keep fewer");
    const auto read = [&] {
      wire::PredictionLog log;
      Require(ParseBytes(*record, log), "it is not a PredictionLog");
      visit(log);
    };
    InContext(read, "record ", index, " of '", path, "'");
  }
}

Invocation BindRecord(Servable& servable, wire::PredictionLog& log) {
  switch (log.log_type_case()) {
    case wire::PredictionLog::kPredictLog:
      return BindPredict(servable, *log.mutable_predict_log()->mutable_request());
    case wire::PredictionLog::kClassifyLog:
      return BindExamples(servable, Api::kClassify, log.classify_log().request());
    case wire::PredictionLog::kRegressLog:
      return BindExamples(servable, Api::kRegress, log.regress_log().request());
    case wire::PredictionLog::kMultiInferenceLog:
      return BindTasks(servable, log.multi_inference_log().request());
    default:
      throw Unimplemented("it holds no Predict, Classify, Regress or MultiInference request");
  }
}

// The same call as `old` had, by name.
Invocation BindLike(Servable& servable, const Endpoint& old, const Endpoint::Shapes& shapes) {
  const ServedSignature& signature = servable.signatures().Get(old.signature->name, Code::kNotFound);
  std::vector<Tensor> inputs(signature.interface.inputs.size());
  for (size_t index = 0; index < shapes.size(); ++index) {
    const ModelPort& port = old.interface.inputs[index];
    inputs[signature.IndexOfInput(port.name)] = Tensor::Zeros(port.spec.dtype, shapes[index]);
  }
  std::vector<std::string> outputs;
  if (old.interface.outputs.size() != old.signature->interface.outputs.size()) {
    for (const ModelPort& port : old.interface.outputs) outputs.push_back(port.name);
  }
  return servable.Bind(signature, std::move(inputs), outputs);
}

// Such as a variable that was never restored, which no input would mend and no other signature can set.
bool IsFaultOfModel(Servable& servable, const Status& status) {
  const auto may_set = [&](const auto& entry) {
    return entry.second.problem.ok() && servable.MayChangeState(entry.second.interface);
  };
  return status.code() == Code::kFailedPrecondition &&
         std::ranges::none_of(servable.signatures().by_name, may_set);
}

}  // namespace

std::vector<Invocation> ReadWarmUpRequests(Servable& servable, const std::string& folder) {
  std::vector<Invocation> requests;
  ForEachRecord(folder, [&](wire::PredictionLog& log) { requests.push_back(BindRecord(servable, log)); });
  return requests;
}

Samples ReadWarmUpSamples(const ServedSignature& signature, const std::string& folder) {
  Samples samples;
  ForEachRecord(folder, [&](wire::PredictionLog& log) {
    const std::string& name = log.predict_log().request().model_spec().signature_name();
    if (!log.has_predict_log() || (!name.empty() && name != signature.name)) return;
    std::vector<Tensor> inputs = TakeInputs(signature, *log.mutable_predict_log()->mutable_request());
    if (signature.CheckInputs(inputs)) samples.push_back(std::move(inputs));
  });
  return samples;
}

void WarmUpWithZeros(Servable& servable, const Servable* predecessor) {
  const Clock::time_point end = Clock::now() + kTimeForZeros;
  bool has_run = false;
  const auto attempt = [&](const auto& bind) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now());
    if (left.count() <= 0) return;
    const Status status = Capture([&] {
      const Invocation invocation = bind();
      if (servable.MayChangeState(invocation.endpoint->interface)) return;
      servable.Run(invocation, left);
      // The first run learns how to lay out memory, and the second takes it.
      servable.Run(invocation, left);
      has_run = true;
    });
    if (predecessor != nullptr && IsFaultOfModel(servable, status))
      throw Error(WithPrefix(status, "a trial run"));
  };
  if (predecessor != nullptr) {
    for (const auto& old : predecessor->ListEndpoints()) {
      for (const Endpoint::Shapes& shapes : old->RecentShapes())
        attempt([&] { return BindLike(servable, *old, shapes); });
    }
  }
  if (has_run) return;
  attempt([&] {
    const ServedSignature& signature = servable.signatures().Get("", Code::kNotFound);
    return servable.Bind(signature, ExampleInputs(signature));
  });
}

}  // namespace runnel::serving
