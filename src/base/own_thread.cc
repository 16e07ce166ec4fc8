#include "base/own_thread.h"

#include <absl/cleanup/cleanup.h>
#include <pthread.h>

#include <atomic>
#include <csignal>

#include "base/cores.h"
#include "base/error.h"
#include "base/low_priority.h"

namespace runnel {

std::thread StartThread(const char* name, std::function<void()> body) {
  if (HasLowPriority()) {
    std::thread thread;
    AtUsualPriority([&] { thread = StartThread(name, std::move(body)); });
    return thread;
  }
  // A thread inherits the mask, so it has it from its first instruction.
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF}) sigdelset(&blocked, own);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  const absl::Cleanup restore = [&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); };
  return std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    UseProcessAffinity();
    body();
  });
}

void RunOnOwnThread(std::function<void()> task) {
  static std::atomic<int> in_use{0};
  // The place is taken before the thread starts, or a burst of calls would pass the limit.
  const bool has_place = ++in_use <= kMaxWaitingThreads;
  absl::Cleanup leave = [] { --in_use; };
  if (!has_place) {
    throw ResourceExhausted(kMaxWaitingThreads, " calls are already waiting here; try again when some end");
  }
  StartThread("runnel-waiter", [task = std::move(task)] {
    task();
    --in_use;
  }).detach();
  std::move(leave).Cancel();
}

}  // namespace runnel
