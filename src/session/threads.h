#pragma once

#include "formats/session_config.h"

namespace runnel {

// The scheduler belongs to the process, so the last configuration that sets a count decides it.
void ConfigureThreads(const SessionConfig& config);

}  // namespace runnel
