#include "server/operations/housekeeper.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "exec/waits.h"

namespace runnel {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kChecksPerTimeout = 8;
constexpr size_t kMostLoggedAtOnce = 8;

}  // namespace

Housekeeper::Housekeeper(std::chrono::duration<double> idle_timeout, std::chrono::duration<double> long_wait,
                         std::function<void()> expire)
    : idle_timeout_(idle_timeout),
      long_wait_(long_wait),
      expire_(std::move(expire)),
      thread_([this] { Work(); }) {}

Housekeeper::~Housekeeper() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  lock.unlock();
  stopping_.notify_one();
  thread_.join();
}

void Housekeeper::Work() {
  const auto after = [](std::chrono::duration<double> time) {
    return Clock::now() + std::chrono::duration_cast<Clock::duration>(time);
  };
  Clock::time_point next_log = after(long_wait_);
  Clock::time_point next_expiry =
      idle_timeout_.count() > 0 ? after(idle_timeout_ / kChecksPerTimeout) : Clock::time_point::max();
  std::unique_lock lock(mutex_);
  while (!stopping_.wait_until(lock, std::min(next_log, next_expiry), [&] { return is_stopping_; })) {
    const Status status = Capture([&] {
      if (Clock::now() >= next_log) {
        next_log = after(long_wait_);
        LogWaits();
      }
      if (Clock::now() >= next_expiry) {
        next_expiry = after(idle_timeout_ / kChecksPerTimeout);
        expire_();
      }
    });
    if (!status.ok()) LogWarning(Cat("cannot free what is idle: ", status.message()));
  }
}

// A step is logged each time that its wait has doubled, since some rightly wait for days.
void Housekeeper::LogWaits() const {
  size_t logged = 0;
  for (const WaitingStep& step : ListWaitingSteps(long_wait_)) {
    if (std::has_single_bit(static_cast<uint64_t>(step.time / long_wait_)) && ++logged <= kMostLoggedAtOnce)
      LogInfo(Cat("step ", step.id, " has waited ", std::lround(step.time.count()), " s for ", step.nodes));
  }
  if (logged > kMostLoggedAtOnce)
    LogInfo(Cat(logged - kMostLoggedAtOnce, " more steps wait; `runnel status` lists them"));
}

}  // namespace runnel
