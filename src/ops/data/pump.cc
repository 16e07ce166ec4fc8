#include "ops/data/pump.h"

#include "base/scheduler.h"

namespace runnel::data {
namespace {

// A pump then goes to the back of the queue, so that a long search cannot keep a thread from the steps.
constexpr int kPullsInTurn = 1 << 16;

}  // namespace

void Lanes::Run(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    if (free_ == 0) return;
    --free_;
  }
  RunNext();
}

// The caller holds a lane, which is given back if there is no task.
void Lanes::RunNext() {
  std::unique_lock lock(mutex_);
  if (tasks_.empty()) {
    ++free_;
    return;
  }
  std::function<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  lock.unlock();
  RunSoon([self = shared_from_this(), task = std::move(task)] {
    task();
    self->RunNext();
  });
}

void Pump::Wake() {
  if (wakes_++ == 0) Schedule();
}

void Pump::WorkHere() {
  if (wakes_++ == 0 && !WorkOnce()) Schedule();
}

bool Pump::WorkOnce() {
  uint64_t seen = wakes_;
  pulls_left_ = kPullsInTurn;
  Work();
  return pulls_left_ > 0 && wakes_.compare_exchange_strong(seen, 0);
}

void Pump::Schedule() {
  std::function<void()> turn = [self = shared_from_this()] {
    while (!self->WorkOnce()) {
      if (self->pulls_left_ == 0) return self->Schedule();
    }
  };
  lanes_ ? lanes_->Run(std::move(turn)) : RunSoon(std::move(turn));
}

}  // namespace runnel::data
