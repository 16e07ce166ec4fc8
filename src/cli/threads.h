#pragma once

#include "formats/session_config.h"

namespace runnel {

// Gives the process the threads that `config` asks for. Call it before any thread starts: to stop OpenMP's
// spinning, which is fixed as the program loads, it starts the program again.
void ConfigureThreads(const SessionConfig& config);
// OpenMP's idle threads spin for milliseconds, on cores that other tasks of the host need. It too starts the
// program again.
void ShortenSpinning();

}  // namespace runnel
