#pragma once

#include "runnel/export.h"

namespace runnel::v1 {

// The whole of the program `runnel`. Precondition: it is all that `main` does, since some commands take over
// signals, restart the program or end it.
RUNNEL_API int RunCommandLine(int argc, char** argv) noexcept;
// The same for the program that stands in for tensorflow_model_server.
RUNNEL_API int RunModelServer(int argc, char** argv) noexcept;

}  // namespace runnel::v1
