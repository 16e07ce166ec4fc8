#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/scheduler.h"
#include "serving/model/statistics.h"

namespace runnel::serving {

struct QueueLimits {
  int64_t requests = 1024;
  size_t bytes = size_t{256} << 20;
};

// One model's requests, across its versions. It lets only a few of them at the scheduler at once, so that a
// busy model delays no other. Thread-safe, and it must be owned by a shared_ptr.
class RequestQueue : public std::enable_shared_from_this<RequestQueue> {
 public:
  using Ticket = uint64_t;

  RequestQueue(std::string model, QueueLimits limits) : model_(std::move(model)), limits_(limits) {}

  // How many threads may compute for the model. Zero leaves that to the scheduler.
  void SetThreads(int threads);
  // May be null.
  ThreadBudget* budget() const { return budget_; }

  bool has_backlog() const { return waiting_count_.load(std::memory_order_relaxed) > 0; }
  int64_t CountAdmitted() const { return admitted_; }

  // Takes room for a request, until Release. It is RESOURCE_EXHAUSTED if there is none, or if the requests
  // ahead would outlast its deadline. An idle model takes a request of any size.
  Status Admit(size_t bytes, Clock::time_point deadline);
  void Release(size_t bytes);

  // `work` must not throw.
  Ticket Push(std::function<void()> work);
  // Its caller has given up. The work is dropped, unless it has begun.
  void Abandon(Ticket ticket);

 private:
  // This needs the lock.
  int CountPlaces() const;
  void RunOne();

  const std::string model_;
  const QueueLimits limits_;
  std::atomic<ThreadBudget*> budget_{nullptr};
  std::atomic<int64_t> admitted_{0};
  std::atomic<size_t> waiting_count_{0};

  std::mutex mutex_;
  size_t admitted_bytes_ = 0;
  std::map<Ticket, std::function<void()>> waiting_;
  Ticket last_ticket_ = 0;
  int workers_ = 0;
  std::chrono::duration<double> usual_time_{0};
  Clock::time_point newest_first_until_;
};

}  // namespace runnel::serving
