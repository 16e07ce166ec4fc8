#pragma once

#include "frontends/c/values/boundary.h"
#include "session/session.h"

// Steps as both kinds of session take them, once their tensors have names.

namespace runnel::c_api {

// Sets the outputs to null, which they stay if the step fails.
void ClearOutputs(TF_Tensor** outputs, int count);

// There are as many inputs and outputs as the request has feeds and fetches.
void RunStep(ClientSession& session, const StepRequest& request, const TF_Buffer* run_options,
             TF_Tensor* const* inputs, TF_Tensor** outputs, TF_Buffer* run_metadata);
void BeginParts(ClientSession& session, const StepRequest& whole, const char** handle);
void RunPart(ClientSession& session, const char* handle, const StepRequest& part, TF_Tensor* const* inputs,
             TF_Tensor** outputs);

}  // namespace runnel::c_api
