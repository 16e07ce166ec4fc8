#include "ops/state/monitor.h"

namespace runnel {

void Monitor::When(Cancellation& cancellation, Attempt attempt, AsyncKernel::Done done) {
  std::unique_lock lock(mutex_);
  const uint64_t id = ++last_id_;
  const Cancellation::Token token = cancellation.Subscribe(
      [self = shared_from_this(), id](const Status& reason) { self->Cancel(id, reason); });
  const Status status = token == Cancellation::kAlreadyCancelled ? cancellation.reason() : Status();
  waiters_.push_back({std::move(attempt), std::move(done), &cancellation, token, id, status});
  Settle(std::move(lock));
}

void Monitor::Now(const std::function<void()>& change) {
  std::unique_lock lock(mutex_);
  change();
  Settle(std::move(lock));
}

void Monitor::OnCleared() {
  Now([&] { is_cleared_ = true; });
}

void Monitor::Cancel(uint64_t id, const Status& reason) {
  Now([&] {
    for (Waiter& waiter : waiters_) {
      if (waiter.id == id) waiter.status = reason;
    }
  });
}

void Monitor::Settle(std::unique_lock<std::mutex> lock) {
  std::list<Waiter> ended;
  for (auto waiter = waiters_.begin(); waiter != waiters_.end();) {
    if (is_cleared_) waiter->status = Cancelled("the resource was deleted while this op waited").status();
    bool has_succeeded = false;
    const bool may_try = !is_first_come_first_served_ || waiter == waiters_.begin();
    if (may_try && waiter->status.ok()) waiter->status = Capture([&] { has_succeeded = waiter->attempt(); });
    if (has_succeeded || !waiter->status.ok()) {
      ended.splice(ended.end(), waiters_, waiter);
      waiter = waiters_.begin();
    } else {
      ++waiter;
    }
  }
  lock.unlock();
  for (Waiter& waiter : ended) {
    waiter.cancellation->Unsubscribe(waiter.token);
    waiter.done(std::move(waiter.status));
  }
}

}  // namespace runnel
