#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "base/scheduler.h"

namespace runnel::test {

// Gives the scheduler so many threads until the end of the scope, whatever the machine has.
class ScopedThreads {
 public:
  explicit ScopedThreads(int threads) { SetThreadCount(threads); }
  ScopedThreads(const ScopedThreads&) = delete;
  ScopedThreads& operator=(const ScopedThreads&) = delete;
  ~ScopedThreads() { SetThreadCount(0); }
};

// Shows that work runs side by side without timing it: each party waits until all have come.
class Meeting {
 public:
  explicit Meeting(int parties) : missing_(parties) {}

  // False if the others never come, as when the parties run one after another.
  bool Attend() {
    std::unique_lock lock(mutex_);
    if (--missing_ <= 0) changed_.notify_all();
    has_failed_ =
        has_failed_ || !changed_.wait_for(lock, std::chrono::seconds(20), [&] { return missing_ <= 0; });
    return !has_failed_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int missing_;
  bool has_failed_ = false;
};

}  // namespace runnel::test
