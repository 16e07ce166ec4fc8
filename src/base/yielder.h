#pragma once

#include <sched.h>
#include <sys/resource.h>

#include <chrono>
#include <utility>

namespace runnel {

// Offers a spinning thread's core to others. If they keep taking it, the core is shared, and the spin only
// costs them time: two spinners would hand it to and fro.
class Yielder {
 public:
  // Returns whether to spin on.
  bool Yield() {
    const auto start = std::chrono::steady_clock::now();
    sched_yield();
    if (std::chrono::steady_clock::now() - start > kShortestTurn && WasPreempted()) ++turns_;
    return turns_ < kMostTurns;
  }

 private:
  // Asking the kernel costs more than a yield that nobody takes up.
  static constexpr std::chrono::microseconds kShortestTurn{2};
  // A peer on this very core needs one to answer.
  static constexpr int kMostTurns = 2;

  // Since the last call on this thread.
  static bool WasPreempted() {
    thread_local int64_t seen = 0;
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return std::exchange(seen, usage.ru_nivcsw) != usage.ru_nivcsw;
  }

  int turns_ = 0;
};

}  // namespace runnel
