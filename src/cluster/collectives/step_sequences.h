#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <mutex>
#include <optional>

namespace runnel {

// The members of a collective find each other by step id, so masters count the ids of each graph key up from
// the leader's. Thread-safe.
class StepSequences {
 public:
  // The first id that is not known to have ended. For a new key it is random.
  int64_t Current(int64_t key);
  // The id for a new step, or nothing if a follower must first ask its leader.
  std::optional<int64_t> Issue(int64_t key, bool is_leader);
  // The same, with the leader's answer.
  int64_t IssueFrom(int64_t key, int64_t leaders_id);
  // Whichever master ran it. After a failure, which may have left a member behind, a follower asks again.
  void Retire(int64_t key, int64_t step_id, bool has_failed);

 private:
  struct Sequence {
    int64_t current = 0;
    int64_t unissued = 0;
    bool is_in_step = false;
  };

  // Needs the lock.
  Sequence& Find(int64_t key);

  std::mutex mutex_;
  absl::flat_hash_map<int64_t, Sequence> sequences_;
};

}  // namespace runnel
