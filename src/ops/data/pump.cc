#include "ops/data/pump.h"

#include "base/thread_pool.h"

namespace runnel::data {

void Lanes::Run(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    if (free_ == 0) return;
    --free_;
  }
  RunOnPool([self = shared_from_this()] {
    while (const std::function<void()> next = self->TakeOrLeave()) next();
  });
}

std::function<void()> Lanes::TakeOrLeave() {
  const std::lock_guard lock(mutex_);
  if (tasks_.empty()) {
    ++free_;
    return nullptr;
  }
  std::function<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

void Pump::Wake() {
  if (wakes_++ == 0) Schedule();
}

void Pump::WorkHere() {
  if (wakes_++ != 0) return;
  Work();
  if (uint64_t seen = 1; !wakes_.compare_exchange_strong(seen, 0)) Schedule();
}

void Pump::Schedule() {
  std::function<void()> drain = [self = shared_from_this()] {
    uint64_t seen = self->wakes_;
    do {
      self->Work();
    } while (!self->wakes_.compare_exchange_strong(seen, 0));
  };
  lanes_ ? lanes_->Run(std::move(drain)) : RunOnPool(std::move(drain));
}

}  // namespace runnel::data
