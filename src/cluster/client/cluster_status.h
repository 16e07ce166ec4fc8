#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cluster/transport/access.h"
#include "proto/status.pb.h"

namespace runnel {

struct TaskReport {
  std::string task;
  std::string address;
  // Why it does not answer, if it does not.
  std::string failure;
  // Only a Runnel task has these.
  std::optional<status::TaskStatus> status;
  double steps_per_second = 0;
};

// Asks the task at `target` for its cluster, and watches each task for a second. A stock task does not tell
// its cluster, so it is reported alone.
std::vector<TaskReport> SurveyCluster(const std::string& target, Access access);

}  // namespace runnel
