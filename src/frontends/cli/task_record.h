#pragma once

#include <string>

#include "frontends/cli/job.h"

namespace runnel {

// Runs the job's step on this thread for about `seconds`, and returns its tasks as JSON, each with its median
// time. docs/internals/threads.md describes the record.
std::string RecordTasks(const Job& job, double seconds);

}  // namespace runnel
