#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cluster/collectives/schedules/schedule.h"
#include "cluster/transport/cluster.h"
#include "proto/collective.pb.h"
#include "runtime/collectives.h"

namespace runnel {

// A complete group, as one of its devices sees it.
struct Group {
  struct Member {
    std::string device;
    // 0 if any will do.
    uint64_t incarnation = 0;
    // Empty for a device of this task.
    std::string address;
  };

  // Throws if the leader's answer does not fit the request or the cluster.
  Group(const GroupRequest& request, const proto::CompleteGroupResponse& response, const Cluster& cluster,
        std::string_view leader);

  std::vector<Member> members;
  Seating seating;
  std::vector<int> chosen_ranks;
  bool has_stock_member = false;
};

// A device's own entry in its request. It tells the other members that it is Runnel's, and its chosen rank.
proto::CompleteGroupRequest RequestToJoin(const GroupRequest& request, uint64_t incarnation);

// What the leader has told one session. Thread-safe.
class GroupCache {
 public:
  // Null if it is not known.
  std::shared_ptr<const Group> Find(const GroupRequest& request) const;
  void Add(const GroupRequest& request, std::shared_ptr<const Group> group);
  // -1 for an instance that is no broadcast.
  std::optional<int> FindSource(const GroupRequest& request, int32_t instance_key) const;
  void AddSource(const GroupRequest& request, int32_t instance_key, int rank);
  void Forget(const GroupRequest& request);

 private:
  struct Entry {
    std::shared_ptr<const Group> group;
    absl::flat_hash_map<int32_t, int> sources;
  };

  mutable std::mutex mutex_;
  absl::flat_hash_map<std::pair<int32_t, std::string>, Entry> entries_;
};

}  // namespace runnel
