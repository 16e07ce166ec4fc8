#pragma once

#include <functional>
#include <string>

#include "ops/data/dataset.h"

namespace runnel::data {

// A dataset as a serialised graph, which is how one travels to another task.
std::string ToGraph(const Tensor& dataset);
// `done` gets the one dataset.
void FromGraph(KernelContext& c, FunctionRuntime* functions, const std::string& graph, ResultsCallback done);

// The same in every process for datasets that are made alike, whatever their functions are called.
uint64_t Fingerprint(const Tensor& dataset);

// An op with state in the dataset's own functions, or else empty.
std::string FindStatefulOp(const Dataset& dataset);

// Acts on an op's external_state_policy if a function of the dataset has state, which no graph or checkpoint
// holds: it warns, says nothing, or throws FAILED_PRECONDITION.
void CheckExternalState(const Dataset& dataset, int64_t policy);

}  // namespace runnel::data
