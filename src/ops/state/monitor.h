#pragma once

#include <list>

#include "runtime/kernel.h"

namespace runnel {

// A resource whose users wait, with no thread, until its state lets them go on. Thread-safe.
class Monitor : public Resource, public std::enable_shared_from_this<Monitor> {
 public:
  // Runs under the lock, and returns false, having changed nothing, if it must wait.
  using Attempt = std::function<bool()>;

  // Makes the attempt now and after each change, earlier waiters first, and calls `done` when it succeeds
  // or throws, or when `cancellation` fires.
  void When(Cancellation& cancellation, Attempt attempt, AsyncKernel::Done done);
  // Runs `change` under the lock, and then lets the waiters try.
  void Now(const std::function<void()>& change);
  void OnCleared() override;

 protected:
  // Whether only the earliest waiter may try, so that none overtakes it.
  bool is_first_come_first_served_ = false;

 private:
  struct Waiter {
    Attempt attempt;
    AsyncKernel::Done done;
    Cancellation* cancellation = nullptr;
    Cancellation::Token token = 0;
    uint64_t id = 0;
    Status status;
  };

  void Cancel(uint64_t id, const Status& reason);
  // Ends the waits that can end, unlocks, and reports them.
  void Settle(std::unique_lock<std::mutex> lock);

  std::mutex mutex_;
  std::list<Waiter> waiters_;
  uint64_t last_id_ = 0;
  bool is_cleared_ = false;
};

}  // namespace runnel
