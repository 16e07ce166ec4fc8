#include "base/low_priority.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <future>
#include <semaphore>

#include "base/own_thread.h"

namespace runnel {
namespace {

// On a machine that is never idle, this still leaves the thread a tenth of a core.
constexpr int kLowNiceness = 10;
// Longer than one turn on a core.
constexpr std::chrono::milliseconds kIdleTrialWork(10);
constexpr std::chrono::milliseconds kIdleTrialLimit(80);
constexpr std::chrono::seconds kIdleTrialPeriod(1);

// The way from a thread of low priority to the one that waits for it.
struct Errands {
  std::binary_semaphore has_news{0};
  // Null when the work has ended.
  std::packaged_task<void()>* next = nullptr;
};
constinit thread_local Errands* errands = nullptr;

// Any thread that wakes then takes the core from this one at once, where niceness would let it end its turn.
void UseOnlyIdleTime() {
  const sched_param none{};
  sched_setscheduler(0, SCHED_IDLE, &none);
}

std::chrono::nanoseconds CpuTimeOfThread() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// On a busy machine a thread that uses only idle time would all but stop, and it cannot undo its choice. So
// one that does not matter tries it first.
bool HasIdleTime() {
  using Clock = std::chrono::steady_clock;
  static std::atomic<Clock::time_point> trusted_until;
  static std::atomic<bool> has_idle_time;
  if (Clock::now() < trusted_until.load()) return has_idle_time;
  const Clock::time_point end = Clock::now() + kIdleTrialLimit;
  const auto success = std::make_shared<std::promise<void>>();
  const std::future<void> outcome = success->get_future();
  StartThread("runnel-trial", [success, end] {
    UseOnlyIdleTime();
    while (CpuTimeOfThread() < kIdleTrialWork) {
      if (Clock::now() > end) return;
    }
    success->set_value();
  }).detach();
  has_idle_time = outcome.wait_until(end) == std::future_status::ready;
  trusted_until = Clock::now() + kIdleTrialPeriod;
  return has_idle_time;
}

}  // namespace

void RunAtLowPriority(const std::function<void()>& work) {
  const bool has_idle_time = HasIdleTime();
  Errands own;
  std::packaged_task<void()> task(work);
  std::thread thread = StartThread("runnel-gentle", [&] {
    // On Linux, each thread has a niceness of its own.
    setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + kLowNiceness);
    if (has_idle_time) UseOnlyIdleTime();
    errands = &own;
    task();
    own.next = nullptr;
    own.has_news.release();
  });
  for (own.has_news.acquire(); own.next != nullptr; own.has_news.acquire())
    std::packaged_task<void()>(std::move(*own.next))();
  thread.join();
  task.get_future().get();
}

bool HasLowPriority() { return errands != nullptr; }

void AtUsualPriority(const std::function<void()>& start) {
  if (errands == nullptr) return start();
  std::packaged_task<void()> task(start);
  std::future<void> done = task.get_future();
  errands->next = &task;
  errands->has_news.release();
  done.get();
}

}  // namespace runnel
