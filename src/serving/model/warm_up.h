#pragma once

#include <string>
#include <vector>

#include "serving/model/servable.h"

namespace runnel::serving {

// The requests of the SavedModel's warm-up file, if it has one. Errors name the file and the record.
std::vector<Invocation> ReadWarmUpRequests(Servable& servable, const std::string& folder);
// The inputs of those that are predictions by `signature`, in its declared shapes.
Samples ReadWarmUpSamples(const ServedSignature& signature, const std::string& folder);

// Runs zeros in the shapes that `predecessor` ran last, or else in those that the default signature declares.
// It leaves out whatever may change state. Zeros need not be valid inputs, so it throws only for a fault that
// shows the version to be worse than its predecessor.
void WarmUpWithZeros(Servable& servable, const Servable* predecessor);

}  // namespace runnel::serving
