#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "ops/data/pipeline.h"
#include "runtime/step.h"

namespace runnel::data {

// Runs tasks on the pool, no more than `count` at a time.
class Lanes : public std::enable_shared_from_this<Lanes> {
 public:
  explicit Lanes(int64_t count) : free_(count) {}
  void Run(std::function<void()> task);

 private:
  void RunNext();

  std::mutex mutex_;
  int64_t free_;
  std::deque<std::function<void()>> tasks_;
};

// What pulls on a chain of iterators, from one thread at a time. An iterator that must wait keeps a weak
// pointer to its pump and wakes it later, so a waiting pipeline holds no thread.
class Pump : public std::enable_shared_from_this<Pump> {
 public:
  // On whose behalf the pump works now. Its iterators stop where they are once the step is cancelled.
  struct Caller {
    std::shared_ptr<Step> step;
    int call_depth = 0;
    // Whether another step may go on where a cancelled one stopped.
    bool may_be_replaced = false;
    std::shared_ptr<Pipeline> pipeline;
  };

  virtual ~Pump() = default;

  // Work will run again, on the pool. Call it with no lock held.
  void Wake();
  // Wakes the pump if it still exists.
  std::function<void()> Waker() {
    return [weak = weak_from_this()] {
      if (const auto pump = weak.lock()) pump->Wake();
    };
  }
  // Only for iterators, while they are pulled.
  const Caller& caller() const { return caller_; }
  // Counts one pull. False if the caller is cancelled, or if the pump has had its turn and will come back.
  bool MayPull() {
    if (pulls_left_ == 0 || caller_.step->cancellation.cancelled()) return false;
    --pulls_left_;
    return true;
  }

 protected:
  explicit Pump(std::shared_ptr<Lanes> lanes = nullptr) : lanes_(std::move(lanes)) {}

  // As Wake, but an idle pump works once on this thread.
  void WorkHere();
  void set_caller(Caller caller) { caller_ = std::move(caller); }

 private:
  // Never runs twice at once, and neither throws nor waits.
  virtual void Work() = 0;
  // Returns whether the pump is idle afterwards.
  bool WorkOnce();
  void Schedule();

  std::shared_ptr<Lanes> lanes_;
  Caller caller_;
  int pulls_left_ = 0;
  std::atomic<uint64_t> wakes_{0};
};

}  // namespace runnel::data
