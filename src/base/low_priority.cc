#include "base/low_priority.h"

#include <sys/resource.h>
#include <unistd.h>

#include <future>
#include <semaphore>

#include "base/own_thread.h"

namespace runnel {
namespace {

// On a machine that is never idle, this still leaves the thread a tenth of a core.
constexpr int kLowNiceness = 10;

// The way from a thread of low priority to the one that waits for it.
struct Errands {
  std::binary_semaphore has_news{0};
  // Null when the work has ended.
  std::packaged_task<void()>* next = nullptr;
};
constinit thread_local Errands* errands = nullptr;

}  // namespace

void RunAtLowPriority(const std::function<void()>& work) {
  Errands own;
  std::packaged_task<void()> task(work);
  std::thread thread = StartThread("runnel-gentle", [&] {
    // On Linux, each thread has a niceness of its own.
    setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + kLowNiceness);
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
