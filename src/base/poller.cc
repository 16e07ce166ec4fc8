#include "base/poller.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <mutex>
#include <utility>
#include <vector>

#include "base/held_writes.h"
#include "base/own_thread.h"
#include "base/yielder.h"

namespace runnel {
namespace {

using Clock = std::chrono::steady_clock;
using Armed = PollSource::Armed;
using Sources = std::vector<std::shared_ptr<PollSource>>;

// A few times what it costs to sleep and be woken.
constexpr std::chrono::microseconds kSpinTime(400);
// How long the sources may go unwatched after a spinner has left to do its work.
constexpr int kTickMs = 1;

std::atomic<bool> may_poll{false};

bool PollAll(const Sources& sources) {
  const WriteBatch batch;
  bool moved = false;
  for (const auto& source : sources) moved |= source->Poll();
  return moved;
}

Armed ArmAll(const Sources& sources) {
  Armed all = Armed::kYes;
  for (const auto& source : sources) {
    const Armed one = source->Arm();
    if (one == Armed::kHasWork) return one;
    if (one == Armed::kNo) all = one;
  }
  return all;
}

// An armed source costs its sender a system call, so while spinners come and go none is armed, and the
// watcher only checks at each tick that they still do.
class Poller {
 public:
  static Poller& Get() {
    static auto* poller = new Poller;
    return *poller;
  }

  void Add(std::shared_ptr<PollSource> source) {
    std::call_once(started_, [this] { StartThread("runnel-poller", [this] { Watch(); }).detach(); });
    Listen(source->descriptor());
    Edit([&](Sources& sources) { sources.push_back(std::move(source)); });
    Wake();
  }

  void Remove(const PollSource& source) {
    epoll_ctl(epoll_, EPOLL_CTL_DEL, source.descriptor(), nullptr);
    Edit([&](Sources& sources) {
      std::erase_if(sources, [&](const auto& one) { return one.get() == &source; });
    });
  }

  void RequestPolling() {
    if (!is_ticking_) Wake();
  }

  void SpinUntil(absl::FunctionRef<bool()> has_work, std::chrono::nanoseconds patience) {
    has_spinner_ = true;
    const std::shared_ptr<const Sources> sources = Snapshot();
    Armed armed = Armed::kHasWork;
    Yielder yielder;
    for (Clock::time_point end = Clock::now() + patience; armed == Armed::kHasWork && !has_work();) {
      if (PollAll(*sources)) {
        end = Clock::now() + patience;
        yielder = {};
      } else if (Clock::now() < end) {
        if (!yielder.Yield()) end = {};
      } else {
        armed = ArmAll(*sources);
      }
      ++spins_;
    }
    has_spinner_ = false;
    if (armed == Armed::kNo) RequestPolling();
  }

 private:
  Poller() { Listen(wake_); }

  void Listen(int descriptor) const {
    epoll_event event{.events = EPOLLIN | EPOLLET};
    epoll_ctl(epoll_, EPOLL_CTL_ADD, descriptor, &event);
  }

  void Wake() const { eventfd_write(wake_, 1); }

  std::shared_ptr<const Sources> Snapshot() {
    const std::lock_guard lock(mutex_);
    return sources_;
  }

  void Edit(absl::FunctionRef<void(Sources&)> edit) {
    std::shared_ptr<const Sources> freed_after_unlocking;
    const std::lock_guard lock(mutex_);
    auto edited = std::make_shared<Sources>(*sources_);
    edit(*edited);
    freed_after_unlocking = std::exchange(sources_, std::move(edited));
  }

  // Whether the sources need a tick.
  bool PollUntilQuiet() {
    const std::shared_ptr<const Sources> sources = Snapshot();
    for (Clock::time_point last_move = Clock::now(); !has_spinner_;) {
      if (PollAll(*sources)) {
        last_move = Clock::now();
        continue;
      }
      const Armed armed = ArmAll(*sources);
      if (armed == Armed::kYes) return false;
      if (armed == Armed::kNo && (!may_poll || Clock::now() > last_move + kSpinTime)) return true;
      sched_yield();
    }
    return true;
  }

  [[noreturn]] void Watch() {
    std::array<epoll_event, 16> events{};
    bool was_called = true;
    for (uint64_t spins_seen = 0;;) {
      const uint64_t spins = spins_;
      const bool was_polled = std::exchange(spins_seen, spins) != spins;
      is_ticking_ = false;
      is_ticking_ = (was_polled && !was_called) || PollUntilQuiet();
      was_called = epoll_wait(epoll_, events.data(), events.size(), is_ticking_ ? kTickMs : -1) > 0;
    }
  }

  const int epoll_ = epoll_create1(EPOLL_CLOEXEC);
  const int wake_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  std::once_flag started_;
  std::mutex mutex_;
  std::shared_ptr<const Sources> sources_ = std::make_shared<Sources>();
  std::atomic<bool> has_spinner_{false};
  std::atomic<bool> is_ticking_{false};
  std::atomic<uint64_t> spins_{0};
};

}  // namespace

void AddPollSource(std::shared_ptr<PollSource> source) { Poller::Get().Add(std::move(source)); }
void RemovePollSource(const PollSource& source) { Poller::Get().Remove(source); }
void RequestPolling() { Poller::Get().RequestPolling(); }

void AllowPolling(bool polls) { may_poll = polls; }
bool IsPollingAllowed() { return may_poll; }
void SpinUntil(absl::FunctionRef<bool()> has_work, std::chrono::nanoseconds patience) {
  Poller::Get().SpinUntil(has_work, patience);
}

}  // namespace runnel
