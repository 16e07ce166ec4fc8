#include "frontends/c/run/steps.h"

#include <algorithm>

#include "frontends/c/values/tensor.h"

namespace runnel::c_api {
namespace {

std::vector<Tensor> Feeds(const StepRequest& request, TF_Tensor* const* inputs,
                          Tensor (*take)(const TF_Tensor*)) {
  std::vector<Tensor> feeds;
  feeds.reserve(request.feeds.size());
  for (const TF_Tensor* input : Array(inputs, std::ssize(request.feeds), "inputs"))
    feeds.push_back(
        InContext([&] { return take(input); }, "the value for '", request.feeds[feeds.size()], "'"));
  return feeds;
}

}  // namespace

void ClearOutputs(TF_Tensor** outputs, int count) {
  std::ranges::fill(Array(outputs, count, "outputs"), nullptr);
}

void RunStep(ClientSession& session, const StepRequest& request, const TF_Buffer* run_options,
             TF_Tensor* const* inputs, TF_Tensor** outputs, TF_Buffer* run_metadata) {
  std::vector<Tensor> feeds = Feeds(request, inputs, ViewOf);
  std::vector<Tensor> results;
  if (run_options == nullptr && run_metadata == nullptr) {
    results = session.Run(request, std::move(feeds));
  } else {
    Require(run_metadata == nullptr || run_metadata->data == nullptr,
            "the buffer for the RunMetadata is not empty; give a new one");
    const auto options =
        Parse<proto::RunOptions>(run_options != nullptr ? Bytes(run_options) : "", "RunOptions");
    proto::RunMetadata metadata;
    results = session.Run(request, std::move(feeds), options, &metadata);
    if (run_metadata != nullptr) Fill(run_metadata, metadata.SerializeAsString());
  }
  GiveTensors(std::move(results), {outputs, request.fetches.size()});
}

void BeginParts(ClientSession& session, const StepRequest& whole, const char** handle) {
  Need(handle, "the place for the handle") = nullptr;
  const std::string name = session.BeginPartialRun(whole);
  char* copy = new char[name.size() + 1]{};
  std::ranges::copy(name, copy);
  *handle = copy;
}

void RunPart(ClientSession& session, const char* handle, const StepRequest& part, TF_Tensor* const* inputs,
             TF_Tensor** outputs) {
  // A later part may read an input, when the caller has changed it.
  GiveTensors(session.RunPart(std::string(Text(handle, "the handle")), part, Feeds(part, inputs, CopyOf)),
              {outputs, part.fetches.size()});
}

}  // namespace runnel::c_api

void TF_DeletePRunHandle(const char* handle) { delete[] handle; }
