#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "cluster/rpc/service.h"
#include "proto/collective.pb.h"

namespace runnel {

// What the leader knows of groups and their instances. No failure sticks: a member that gives up leaves an
// incomplete group, one that restarts replaces itself, and an instance in dispute starts afresh. Thread-safe,
// and it must be owned by a shared_ptr.
class GroupLeader : public std::enable_shared_from_this<GroupLeader> {
 public:
  // Each answers its call, now or later, or throws.
  void CompleteGroup(const Call& call);
  void CompleteInstance(const Call& call);

  std::vector<std::string> Joined(int32_t group_key) const;

 private:
  struct Group {
    int32_t size = 0;
    std::string device_type;
    // In order of rank, once it is complete.
    std::vector<proto::DeviceAttributes> members;
    // Also those that have given up since, and so are not to blame.
    std::set<std::string> joined;
    std::multimap<std::string, Call> waiting;
  };
  struct Instance {
    proto::CompleteInstanceRequest first;
    int source_rank = -1;
    std::vector<Call> waiting;
  };

  static void Admit(const proto::CompleteGroupRequest& request, Group& group);
  void Withdraw(int32_t group_key, const std::string& device, const Call& call);
  // Needs the lock.
  int RankOf(const proto::CompleteInstanceRequest& request) const;

  mutable std::mutex mutex_;
  std::map<int32_t, Group> groups_;
  std::map<std::tuple<int32_t, int32_t, int64_t>, Instance> instances_;
};

}  // namespace runnel
