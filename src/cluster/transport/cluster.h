#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graph/device_name.h"

namespace runnel {

namespace proto {
class ClusterDef;
}

// Whether it is "HOST:PORT".
bool IsAddress(const std::string& text);

// The tasks of a cluster, and which of them this process is. Bad input is INVALID_ARGUMENT.
struct Cluster {
  // The JSON of the variable TF_CONFIG. With no "cluster" in it, there are no addresses.
  static Cluster FromTfConfig(const std::string& json);
  // Each flag is "JOB=HOST:PORT,HOST:PORT,...".
  static Cluster FromFlags(const std::vector<std::string>& flags, std::string job, int index);
  static Cluster FromProto(const proto::ClusterDef& message, std::string job, int index);

  void AddTask(std::string_view job_name, int task_index, std::string address);

  std::string task() const { return TaskName(job, index); }
  const std::string& AddressOf(std::string_view task_name) const;

  std::string job;
  int index = 0;
  // Task name to "HOST:PORT".
  std::map<std::string, std::string, std::less<>> addresses;
};

}  // namespace runnel
