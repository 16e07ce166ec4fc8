#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <deque>

#include "base/error.h"

namespace runnel {

// The last kCapacity ids that were added. Not thread-safe.
class RecentIds {
 public:
  static constexpr size_t kCapacity = 100'000;

  // False if it is already there.
  bool Add(int64_t id) {
    if (!ids_.insert(id).second) return false;
    order_.push_back(id);
    if (order_.size() > kCapacity) {
      ids_.erase(order_.front());
      order_.pop_front();
    }
    return true;
  }
  void Remove(int64_t id) { ids_.erase(id); }
  bool Contains(int64_t id) const { return ids_.contains(id); }

 private:
  absl::flat_hash_set<int64_t> ids_;
  std::deque<int64_t> order_;
};

inline Error RepeatedRequest(int64_t request_id) {
  return Aborted("request ", request_id, " was received twice, and is not run again; send a new request_id");
}

}  // namespace runnel
