#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cluster/coordination/protocol.h"

namespace runnel::coordination {

inline constexpr size_t kMaxBarrierIdBytes = 1024;
inline constexpr size_t kMaxOpenBarriers = 1024;
inline constexpr size_t kRememberedBarriers = 16'384;

// Barriers by id. An id serves one round after another, which a counter tells apart. Tasks are known by their
// numbers. Not thread-safe, but a callback may call back in.
class Barriers {
 public:
  using Done = std::function<void(const Status& result, int64_t counter)>;

  struct Arrival {
    std::string id;
    int64_t counter = 0;
    int task = 0;
    // With the counter 0, such a task joins whichever round is next.
    bool recoverable = false;
    // Sorted. None means all.
    std::vector<int> members;
    // What is wrong with the request, which fails the round for everyone.
    Status fault;
    Done done;

    // These count only for the arrival that opens a round. `on_end` runs after every `done`.
    Duration timeout{};
    std::function<void(const Status& result, const std::vector<int>& absent)> on_end;
  };

  // `names` are the tasks'. `failure_of` gives the error of a task that will never arrive.
  Barriers(std::vector<std::string> names, std::function<Status(int task)> failure_of)
      : names_(std::move(names)), failure_of_(std::move(failure_of)) {}

  // Calls `done` once, or throws if a limit is passed.
  void Arrive(Arrival arrival);
  Status Cancel(const std::string& id, int64_t counter, const std::string& canceller);
  // Lets the id start again from the counter 0, if no round is open.
  void Forget(const std::string& id);

  // For a task that may come back, and for one that may not.
  void Withdraw(int task, const std::string& reason);
  void FailThoseOf(int task, const std::string& reason);
  void FailAll(const Status& reason);

  void Expire(Clock::time_point now);
  Clock::time_point NextDeadline() const;

 private:
  struct Round {
    int64_t counter = 0;
    std::vector<int> members;
    Clock::time_point deadline;
    std::map<int, Done> arrived;
    decltype(Arrival::on_end) on_end;
  };
  struct Outcome {
    int64_t counter = 0;
    Status result;
    // Empty if the round was cancelled before anyone came.
    std::optional<size_t> members_hash;
    std::list<std::string>::iterator age;
  };

  // Returns false if it has answered the arrival instead.
  bool Open(Arrival& arrival);
  // Fails the arrival, and the round if one is open.
  void Refuse(const Arrival& arrival, int64_t counter, const Status& reason);
  void End(const std::string& id, const Status& reason);
  void Remember(const std::string& id, Outcome outcome);
  std::vector<std::string> OpenIds(const std::function<bool(const Round&)>& is_wanted) const;
  std::vector<int> Absent(const Round& round) const;

  const std::vector<std::string> names_;
  const std::function<Status(int)> failure_of_;
  std::map<std::string, Round> open_;
  std::map<std::string, Outcome> ended_;
  std::list<std::string> oldest_first_;
};

}  // namespace runnel::coordination
