#include "serving/model/request_queue.h"

#include <algorithm>

namespace runnel::serving {
namespace {

// When callers give up in the queue, the oldest request is the likeliest to be given up while it runs.
// Serving in order would then finish none, so for this long the newest goes first.
constexpr std::chrono::seconds kNewestFirstTime(1);
// A request is refused unless its deadline leaves this much more than the expected wait.
constexpr double kWaitMargin = 1.25;
constexpr double kWeightOfLatestTime = 0.1;

ThreadBudget& BudgetOfModel(const std::string& name) {
  static std::mutex mutex;
  static auto* const budgets = new std::map<std::string, ThreadBudget>;
  const std::lock_guard lock(mutex);
  return (*budgets)[name];
}

}  // namespace

void RequestQueue::SetThreads(int threads) {
  ThreadBudget* const budget = threads > 0 ? &BudgetOfModel(model_) : nullptr;
  if (budget != nullptr) budget->limit = threads;
  budget_ = budget;
}

// More than one for each thread, so that a quick request can pass a few slow ones.
int RequestQueue::CountPlaces() const {
  const ThreadBudget* const budget = budget_;
  return budget != nullptr ? budget->limit.load() : 2 * ThreadCount();
}

Status RequestQueue::Admit(size_t bytes, Clock::time_point deadline) {
  const std::lock_guard lock(mutex_);
  if (admitted_ >= limits_.requests || (admitted_ > 0 && admitted_bytes_ + bytes > limits_.bytes)) {
    return ResourceExhausted("the model '", model_, "' has ", admitted_.load(), " requests of ",
                             admitted_bytes_,
                             " bytes in hand; try again later, or raise --max-queue or --max-request-size")
        .status();
  }
  const auto wait = usual_time_ * (1 + static_cast<double>(waiting_.size()) / CountPlaces());
  if (!waiting_.empty() && kWaitMargin * wait > deadline - Clock::now()) {
    return ResourceExhausted("the ", waiting_.size(), " requests that wait for the model '", model_,
                             "' would outlast this one's deadline; try again later")
        .status();
  }
  ++admitted_;
  admitted_bytes_ += bytes;
  return {};
}

void RequestQueue::Release(size_t bytes) {
  const std::lock_guard lock(mutex_);
  --admitted_;
  admitted_bytes_ -= bytes;
}

RequestQueue::Ticket RequestQueue::Push(std::function<void()> work) {
  std::unique_lock lock(mutex_);
  const Ticket ticket = ++last_ticket_;
  waiting_.emplace_hint(waiting_.end(), ticket, std::move(work));
  waiting_count_ = waiting_.size();
  if (workers_ >= CountPlaces()) return ticket;
  ++workers_;
  lock.unlock();
  RunSoon([self = shared_from_this()] { self->RunOne(); });
  return ticket;
}

void RequestQueue::Abandon(Ticket ticket) {
  decltype(waiting_)::node_type freed_after_unlocking;
  const std::lock_guard lock(mutex_);
  freed_after_unlocking = waiting_.extract(ticket);
  waiting_count_ = waiting_.size();
  if (!waiting_.empty()) newest_first_until_ = Clock::now() + kNewestFirstTime;
}

void RequestQueue::RunOne() {
  std::unique_lock lock(mutex_);
  if (!waiting_.empty()) {
    const Clock::time_point start = Clock::now();
    auto next = waiting_.extract(start < newest_first_until_ ? std::prev(waiting_.end()) : waiting_.begin());
    waiting_count_ = waiting_.size();
    lock.unlock();
    std::exchange(next.mapped(), nullptr)();
    lock.lock();
    usual_time_ += kWeightOfLatestTime * (Clock::now() - start - usual_time_);
  }
  if (waiting_.empty() || workers_ > CountPlaces()) {
    --workers_;
    return;
  }
  lock.unlock();
  // Behind the other models' requests.
  RunSoon([self = shared_from_this()] { self->RunOne(); });
}

}  // namespace runnel::serving
