#pragma once

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cluster/coordination/protocol.h"
#include "cluster/transport/cluster.h"
#include "proto/config.pb.h"

namespace runnel::coordination {

inline constexpr int kMaxTasks = 16'384;

// A job and an index. Tasks are numbered in this order.
using TaskId = std::pair<std::string, int>;

// A CoordinationServiceConfig for one task of one cluster, checked and with its defaults filled in.
struct Settings {
  // Empty if `config` asks for no coordination. A bad one is INVALID_ARGUMENT.
  static std::optional<Settings> From(const proto::ConfigProto& config, const Cluster& cluster);

  bool operator==(const Settings&) const = default;

  TaskId self;
  std::string leader;
  std::string leader_address;
  // The coordinated tasks, with the addresses of those that the cluster has.
  std::map<TaskId, std::string> tasks;
  std::set<std::string> recoverable_jobs;
  Duration register_timeout{};
  Duration heartbeat_timeout{};
  // Zero if each task leaves alone.
  Duration shutdown_timeout{};
  bool registers_together = false;
  bool allows_new_incarnation = false;
  bool polls_for_errors = false;
  bool leaves_silently = false;
};

}  // namespace runnel::coordination
