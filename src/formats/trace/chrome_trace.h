#pragma once

#include <string>

#include "proto/run.pb.h"

namespace runnel {

// A step in the JSON trace format that Perfetto and Chrome open: a process for each task, and an arrow from
// each _Send to its _Recv.
std::string ChromeTrace(const proto::StepStats& stats);

}  // namespace runnel
