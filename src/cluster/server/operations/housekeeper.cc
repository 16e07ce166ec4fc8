#include "cluster/server/operations/housekeeper.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "base/own_thread.h"
#include "runtime/waits.h"

namespace runnel {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kChecksPerTimeout = 8;
constexpr size_t kMostLoggedAtOnce = 8;

}  // namespace

Housekeeper::Housekeeper(std::vector<Chore> chores, std::chrono::duration<double> long_wait)
    : chores_(std::move(chores)),
      long_wait_(long_wait),
      thread_(StartThread("runnel-chores", [this] { Work(); })) {}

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
  const auto next_check = [&](const Chore& chore) {
    return chore.timeout.count() > 0 ? after(chore.timeout / kChecksPerTimeout) : Clock::time_point::max();
  };
  // The last is for the log.
  std::vector<Clock::time_point> due(chores_.size() + 1, after(long_wait_));
  std::ranges::transform(chores_, due.begin(), next_check);
  std::unique_lock lock(mutex_);
  while (!stopping_.wait_until(lock, std::ranges::min(due), [&] { return is_stopping_; })) {
    const size_t index = std::min_element(due.begin(), due.end()) - due.begin();
    const bool logs = index == chores_.size();
    due[index] = logs ? after(long_wait_) : next_check(chores_[index]);
    const Status status =
        Capture([&] { logs ? LogWaits() : chores_[index].enforce(chores_[index].timeout); });
    if (!status.ok()) LogWarning(Cat("cannot enforce a timeout: ", status.message()));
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
