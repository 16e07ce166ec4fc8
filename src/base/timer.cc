#include "base/timer.h"

#include <condition_variable>
#include <map>
#include <mutex>

#include "base/own_thread.h"
#include "base/per_process.h"

namespace runnel {
namespace {

using Clock = Timer::Clock;
using Key = std::pair<Clock::time_point, const Timer*>;

// As good as never, and far from overflowing the clock.
constexpr std::chrono::duration<double> kLongestDelay = std::chrono::years(50);

class Alarms {
 public:
  void Add(Key key, std::function<void()> alarm) {
    const std::lock_guard lock(mutex_);
    if (!has_thread_) StartThread("runnel-timer", [this] { Work(); }).detach();
    has_thread_ = true;
    alarms_[key] = std::move(alarm);
    // Most timers never fire, so the thread is woken only if it would oversleep.
    if (key.first < next_wake_) changed_.notify_one();
  }

  void Remove(Key key) {
    std::unique_lock lock(mutex_);
    const auto freed_after_unlocking = alarms_.extract(key);
    lock.unlock();
  }

 private:
  [[noreturn]] void Work() {
    std::unique_lock lock(mutex_);
    while (true) {
      next_wake_ = alarms_.empty() ? Clock::now() + std::chrono::hours(24) : alarms_.begin()->first.first;
      changed_.wait_until(lock, next_wake_);
      while (!alarms_.empty() && alarms_.begin()->first.first <= Clock::now()) {
        auto due = alarms_.extract(alarms_.begin());
        lock.unlock();
        std::exchange(due.mapped(), nullptr)();
        lock.lock();
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Key, std::function<void()>> alarms_;
  Clock::time_point next_wake_;
  bool has_thread_ = false;
};

}  // namespace

Timer::Timer(std::chrono::duration<double> delay, std::function<void()> alarm)
    : key_(Clock::now() + std::chrono::ceil<Clock::duration>(std::min(delay, kLongestDelay)), this) {
  PerProcess<Alarms>().Add(key_, std::move(alarm));
}

Timer::~Timer() { PerProcess<Alarms>().Remove(key_); }

}  // namespace runnel
