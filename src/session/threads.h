#pragma once

#include "formats/session_config.h"

namespace runnel {

// The pools belong to the process, so the last configuration that sets a count decides it.
void ConfigurePools(const SessionConfig& config);

}  // namespace runnel
