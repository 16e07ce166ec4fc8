#pragma once

// TensorFlow Serving's requests as invocations, and outputs as its results. gRPC, REST and warm-up share
// these. They throw INVALID_ARGUMENT for a request or a signature that does not fit.

#include <span>

#include "proto/serving.pb.h"
#include "serving/model/servable.h"

namespace runnel::serving {

// What the tensors will take. A short message can stand for much, through a repeated value or a shared
// context.
double CountDecodedBytes(const wire::PredictRequest& request);
double CountDecodedBytes(const wire::Input& input);

// A place for each of the signature's inputs. It takes the request's elements.
std::vector<Tensor> TakeInputs(const ServedSignature& signature, wire::PredictRequest& request);

// The first takes them too. `api` is kClassify or kRegress.
Invocation BindPredict(Servable& servable, wire::PredictRequest& request);
Invocation BindExamples(Servable& servable, Api api, const wire::ExamplesRequest& request);
Invocation BindTasks(Servable& servable, const wire::MultiInferenceRequest& request);

int64_t CountExamples(const wire::Input& input);
// kClassify or kRegress.
Api ApiOfTask(const wire::MultiInferenceRequest::Task& task);

// These take their outputs from the front of `outputs`.
void ReadClasses(const ServedSignature& signature, int64_t examples, std::span<const Tensor>& outputs,
                 wire::ClassificationResult& result);
void ReadRegressions(int64_t examples, std::span<const Tensor>& outputs, wire::RegressionResult& result);

}  // namespace runnel::serving
