#pragma once

// Loops that the scheduler's threads share. A loop is cut into pieces by its length and its estimated cost
// alone, and threads only take pieces. So if the estimate follows from shapes, the bits of a result are the
// same on any number of threads. An exception reaches the caller: of several, that of the earliest piece.

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <optional>

namespace runnel {

// Work shorter than this stays on the calling thread, in one piece.
inline constexpr double kParallelThresholdNs = 12'000;

void ParallelForSlow(int64_t count, double cost_ns, absl::FunctionRef<void(int64_t, int64_t)> body);

// Calls body(begin, end) over disjoint ranges that cover [0, count).
template <class Body>
inline void ParallelFor(int64_t count, double ns_per_item, const Body& body) {
  const double cost_ns = static_cast<double>(count) * ns_per_item;
  if (cost_ns >= kParallelThresholdNs && count > 1) {
    ParallelForSlow(count, cost_ns, body);
  } else if (count > 0) {
    body(int64_t{0}, count);
  }
}

// The items of a loop that one thread gets. Most of them follow one another.
class Items {
 public:
  std::optional<int64_t> Next() {
    if (next_ == end_ && (loop_ == nullptr || !TakePiece())) return std::nullopt;
    return next_++;
  }

  // Several neighbouring items at once, for work that is quicker so: at most `most`, and none if all are
  // taken. Where the runs end depends on the threads, so no result may.
  struct Run {
    int64_t begin;
    int64_t end;
  };
  std::optional<Run> NextRun(int64_t most);

 private:
  friend class Loop;
  template <class Body>
  friend void ParallelItems(int64_t count, double ns_per_item, const Body& body);

  Items() = default;
  bool TakePiece();

  int64_t next_ = 0;
  int64_t end_ = 0;
  class Loop* loop_ = nullptr;
  int seat_ = 0;
  int share_ = -1;
  int piece_ = 0;
};

void ParallelItemsSlow(int64_t count, double cost_ns, absl::FunctionRef<void(Items&)> body);

// Calls body(items) on each thread that takes part, which must run all that it gets. It can so keep scratch
// space from one item to the next, but an item's result must not depend on which came before. If the step is
// cancelled the loop stops and throws, so it must not write to a variable.
template <class Body>
inline void ParallelItems(int64_t count, double ns_per_item, const Body& body) {
  const double cost_ns = static_cast<double>(count) * ns_per_item;
  if (cost_ns >= kParallelThresholdNs && count > 1) {
    ParallelItemsSlow(count, cost_ns, body);
  } else if (count > 0) {
    Items all;
    all.end_ = count;
    body(all);
  }
}

// How many threads may share this thread's loops. Observed loops stand for those of a large machine.
int ThreadsForLoops();

// How many loops this thread has begun that had work enough for every thread.
uint64_t CountWideLoops();

// Told of the loops of one thread, which then runs all their pieces itself, in order.
class LoopObserver {
 public:
  virtual ~LoopObserver() = default;
  // Returns whether each piece is to start afresh, as a stolen one does.
  virtual bool OnLoopStart() = 0;
  virtual void OnPieceStart() = 0;
  virtual void OnLoopEnd() = 0;
};
// Null ends it.
void ObserveLoops(LoopObserver* observer);

}  // namespace runnel
