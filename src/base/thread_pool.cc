#include "base/thread_pool.h"

#include <absl/cleanup/cleanup.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/held_writes.h"
#include "base/poller.h"

namespace runnel {
namespace {

std::atomic<int> most_threads{kDefaultPoolThreads};

// One after another, so that a chain of steps that wake each other does not deepen the stack.
void RunOnCaller(std::function<void()> task) {
  thread_local std::deque<std::function<void()>> tasks;
  tasks.push_back(std::move(task));
  if (tasks.size() > 1) return;
  for (; !tasks.empty(); tasks.pop_front()) std::exchange(tasks.front(), nullptr)();
}

class ThreadPool {
 public:
  void Run(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    has_tasks_.store(true, std::memory_order_relaxed);
    if (has_spinner_ && tasks_.size() == 1) return;
    if (!idle_.empty()) {
      // The thread that slept last has the warmest cache and OpenMP team.
      idle_.back()->woken = true;
      idle_.back()->wake.notify_one();
      idle_.pop_back();
    } else if (threads_ < most_threads) {
      std::thread([this] { Work(); }).detach();
      ++threads_;
    }
  }

 private:
  struct Sleeper {
    std::condition_variable wake;
    bool woken = false;
  };

  [[noreturn]] void Work() {
    Sleeper self;
    std::unique_lock lock(mutex_);
    while (true) {
      if (tasks_.empty() && !has_spinner_ && IsSpinningAllowed()) Spin(lock);
      while (tasks_.empty()) {
        self.woken = false;
        idle_.push_back(&self);
        self.wake.wait(lock, [&] { return self.woken; });
      }
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      has_tasks_.store(!tasks_.empty(), std::memory_order_relaxed);
      lock.unlock();
      {
        const WriteBatch batch;
        std::exchange(task, nullptr)();
      }
      lock.lock();
    }
  }

  // The spinner takes the next task, for which nobody then needs waking.
  void Spin(std::unique_lock<std::mutex>& lock) {
    has_spinner_ = true;
    lock.unlock();
    SpinUntil([this] { return has_tasks_.load(std::memory_order_relaxed); });
    lock.lock();
    has_spinner_ = false;
  }

  std::mutex mutex_;
  std::deque<std::function<void()>> tasks_;
  std::atomic<bool> has_tasks_{false};
  bool has_spinner_ = false;
  std::vector<Sleeper*> idle_;
  int threads_ = 0;
};

}  // namespace

void RunOnPool(std::function<void()> task) {
  static auto* pool = new ThreadPool;
  most_threads < 0 ? RunOnCaller(std::move(task)) : pool->Run(std::move(task));
}

void SetPoolThreads(int threads) { most_threads = threads != 0 ? threads : kDefaultPoolThreads; }

void RunOnOwnThread(std::function<void()> task) {
  static std::atomic<int> in_use{0};
  // The place is taken before the thread starts, or a burst of calls would pass the limit.
  const bool has_place = ++in_use <= kMaxWaitingThreads;
  absl::Cleanup leave = [] { --in_use; };
  if (!has_place) {
    throw ResourceExhausted(kMaxWaitingThreads, " calls are already waiting here; try again when some end");
  }
  std::thread([task = std::move(task), leave = std::move(leave)]() mutable {
    task();
    std::move(leave).Invoke();
  }).detach();
}

}  // namespace runnel
