#pragma once

#include <string>
#include <vector>

#include "serving/model/servable.h"

namespace runnel::serving {

// The requests of the SavedModel's warm-up file, if it has one. Errors name the file and the record.
std::vector<Invocation> ReadWarmUpRequests(Servable& servable, const std::string& folder);

// Runs zeros in the shapes that `predecessor` ran last, or with none in those that the default signature
// declares. It leaves out whatever may change state, and ignores failures, since zeros need not be valid
// inputs.
void WarmUpWithZeros(Servable& servable, const Servable* predecessor);

}  // namespace runnel::serving
