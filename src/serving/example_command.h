#pragma once

#include <string>

#include "serving/settings.h"
#include "serving/versions/model_set.h"

namespace runnel::serving {

// A line for a shell that asks the first model for a prediction on zeros. If the model refuses those, or they
// would change its state, the line asks for its signatures.
std::string CurlCommand(const ModelSet& models, const ServerSettings& settings,
                        const std::string& http_address);

}  // namespace runnel::serving
