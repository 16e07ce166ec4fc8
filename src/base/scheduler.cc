#include "base/scheduler.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "base/held_writes.h"
#include "base/low_priority.h"
#include "base/own_thread.h"
#include "base/per_process.h"
#include "base/poller.h"
#include "base/shared_job.h"
#include "base/yielder.h"

namespace runnel {
namespace {

using SteadyClock = std::chrono::steady_clock;
using std::chrono::microseconds;

constexpr int kMostThreads = 1024;
// Longer than the gaps between the loops of most steps.
constexpr microseconds kLongestSpin(500);
constexpr microseconds kSpinStep(2);
constexpr int kMostWakesBetweenTrials = 255;
// An owner then sleeps, which frees its core for a helper that has lost its own.
constexpr microseconds kOwnersSpin(100);
// A worker offers its core to other processes so often, but only while it is idle. It is then seldom
// preempted with a piece in hand, which would hold up the whole step for a time slice.
constexpr microseconds kYieldPeriod(50);
constexpr microseconds kStarvationTime(1000);
constexpr std::chrono::seconds kLongestForkDelay(2);
// Each woken worker wakes more, so that the owner does not pay for them all.
constexpr int kWakesAtOnce = 3;

struct Settings {
  std::atomic<int> threads{0};
  std::atomic<int> intra_op{0};
  std::atomic<int> inter_op{0};
  std::atomic<bool> may_spin{true};
  std::atomic<bool> may_spin_between_steps{true};
};
constinit Settings settings;

struct ThreadState {
  WorkContext context;
  // It is among the scheduler's awake threads.
  bool is_counted = false;
  SharedJob::Seat seat = 1;
  // It decides the NUMA node whose steps a worker helps.
  int worker_number = -1;
};
constinit thread_local ThreadState this_thread;

void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

// std::atomic's own wait yields first, which on a busy machine costs a time slice.
void SleepWhileEqual(std::atomic<uint32_t>& word, uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}
void WakeSleepers(std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT32_MAX, nullptr, nullptr, 0);
}

// One after another, so that a chain of steps that wake each other does not deepen the stack.
void RunOnCaller(std::function<void()> request) {
  thread_local std::deque<std::function<void()>> requests;
  requests.push_back(std::move(request));
  if (requests.size() > 1) return;
  for (; !requests.empty(); requests.pop_front()) std::exchange(requests.front(), nullptr)();
}

}  // namespace

class Scheduler {
 public:
  Scheduler() : cores_(std::min(CoresInMask(), CoresInQuota().value_or(kMostThreads))) {
    static constinit std::atomic<bool> is_registered{false};
    if (is_registered.exchange(true)) return;
    pthread_atfork([] { Get().HoldCallers(); }, [] { Get().ReleaseCallers(); }, nullptr);
  }

  static Scheduler& Get() { return PerProcess<Scheduler>(); }

  int threads() const {
    const int chosen = settings.threads.load(std::memory_order_relaxed);
    return chosen > 0 ? chosen : cores_;
  }
  int job_threads() const {
    const int chosen = settings.intra_op.load(std::memory_order_relaxed);
    return chosen > 0 ? chosen : threads();
  }
  bool AreCoresTaken() const { return steps_.load(std::memory_order_relaxed) >= job_threads(); }

  // Callers.

  void Enter(bool is_background) {
    std::atomic<int>& count = is_background ? background_ : steps_;
    for (++count; forks_ != 0; ++count) {
      --count;
      if (const uint32_t forks = forks_; forks != 0) SleepWhileEqual(forks_, forks);
    }
    if (!HasLowPriority()) ++awake_;
    this_thread.is_counted = true;
  }

  void Leave(bool is_background) {
    this_thread.is_counted = false;
    if (!HasLowPriority()) --awake_;
    --(is_background ? background_ : steps_);
  }

  void MoveToBackground(int count) {
    background_ += count;
    steps_ -= count;
  }

  // Requests.

  void Submit(std::function<void()> request) {
    const std::lock_guard lock(mutex_);
    requests_.push_back(std::move(request));
    NoteRequests();
    if (serving_ + std::ssize(requests_) > RequestLimit()) return AppointStandby();
    if (requests_.size() > 1 || !has_lookout_) Wake(Worker::Call::kToWork);
  }

  // Jobs.

  void Run(SharedJob& job, int width) {
    const int index = job_threads() > 1 ? TakeBoard() : kNoBoard;
    if (index == kNoBoard) return job.Work(0);
    const bool was_counted = std::exchange(this_thread.is_counted, true);
    if (!was_counted) ++awake_;
    WorkContext& context = this_thread.context;
    context.enclosing_jobs |= Bit(index);
    Board& board = boards_[index];
    board.job = &job;
    board.float_mode = FloatMode::Current();
    board.cancellation = context.cancellation;
    board.enclosing_jobs.store(context.enclosing_jobs, std::memory_order_relaxed);
    board.numa_node.store(context.numa_node, std::memory_order_relaxed);
    board.is_background.store(context.is_background, std::memory_order_relaxed);
    board.budget.store(context.budget, std::memory_order_relaxed);
    job.scheduler_ = this;
    job.board_ = index;
    Announce(index);
    // Spinning workers come by themselves.
    WakeHelpers(board, width - awake_);
    do {
      job.Work(0);
    } while (AwaitHelpers(index));
    context.enclosing_jobs &= ~Bit(index);
    taken_.fetch_and(~Bit(index), std::memory_order_release);
    this_thread.is_counted = was_counted;
    if (!was_counted) --awake_;
  }

  void Announce(int index) {
    if ((boards_[index].state.load(std::memory_order_relaxed) & Board::kOpen) != 0) return;
    boards_[index].state |= Board::kOpen;
    open_ |= Bit(index);
  }

  void Withdraw(int index) {
    if ((boards_[index].state.load(std::memory_order_relaxed) & Board::kOpen) == 0) return;
    open_ &= ~Bit(index);
    boards_[index].state &= ~Board::kOpen;
  }

  void Recruit(int index, int width) {
    if (awake_ >= job_threads()) return;
    const Board& board = boards_[index];
    const auto helpers = static_cast<int>(board.state.load(std::memory_order_relaxed) & Board::kHelpers);
    WakeHelpers(board, width - 1 - helpers - waking_.load(std::memory_order_relaxed));
  }

  bool MustLeave(int index) const { return IsOverfull() || GivesWay(boards_[index]); }

 private:
  // Where a job is shown. It outlives the job, so a worker may look at it at any time.
  struct alignas(64) Board {
    static constexpr uint32_t kOpen = 1U << 31;
    static constexpr uint32_t kOwnerSleeps = 1U << 30;
    static constexpr uint32_t kHelpers = kOwnerSleeps - 1;

    // The job has ended when this is zero.
    std::atomic<uint32_t> state{0};
    std::atomic<int> numa_node{-1};
    std::atomic<uint64_t> enclosing_jobs{0};
    std::atomic<bool> is_background{false};
    std::atomic<ThreadBudget*> budget{nullptr};
    // Only for a helper that has counted itself in `state` and found the job open.
    SharedJob* job = nullptr;
    const Cancellation* cancellation = nullptr;
    FloatMode::Bits float_mode = 0;
  };

  struct Worker {
    enum class Call : uint8_t { kNone, kToWork, kToStandBy };

    std::condition_variable wake;
    Call call = Call::kNone;
    SteadyClock::duration spin = kLongestSpin;
    SteadyClock::time_point next_yield;
    // A peer on this very core answers only once the worker sleeps, so that a longer spin always seems to
    // have paid. Each one that has not doubles the wake-ups before the next is tried.
    int wakes_between_trials = 0;
    int wakes_to_trial = 0;
  };

  static constexpr int kNoBoard = 64;
  static uint64_t Bit(int index) { return uint64_t{1} << index; }

  bool IsOverfull() const { return awake_.load(std::memory_order_relaxed) > job_threads(); }

  bool GivesWay(const Board& board) const {
    return board.is_background.load(std::memory_order_relaxed) && steps_.load(std::memory_order_relaxed) > 0;
  }

  static int SpareThreads(const Board& board) {
    const ThreadBudget* const budget = board.budget.load(std::memory_order_relaxed);
    return budget != nullptr ? budget->limit - budget->in_use : kMostThreads;
  }

  int TakeBoard() {
    uint64_t taken = taken_.load(std::memory_order_relaxed);
    int index = std::countr_one(taken);
    while (index != kNoBoard && !taken_.compare_exchange_weak(taken, taken | Bit(index)))
      index = std::countr_one(taken);
    return index;
  }

  // Whether this thread may work on the job, which must lie inside the jobs `within`.
  bool Suits(const Board& board, uint64_t within) const {
    if ((board.enclosing_jobs.load(std::memory_order_relaxed) & within) != within) return false;
    if (within != 0) return !GivesWay(board);
    const int node = board.numa_node.load(std::memory_order_relaxed);
    return !GivesWay(board) && SpareThreads(board) > 0 &&
           (node < 0 || node == NumaNodes()[this_thread.worker_number % NumaNodes().size()]);
  }

  int FindJob(uint64_t within) const {
    // Workers start at different boards, and so spread over the jobs.
    const int start = this_thread.seat % kNoBoard;
    for (uint64_t open = std::rotr(open_.load(), start); open != 0; open &= open - 1) {
      const int index = (std::countr_zero(open) + start) % kNoBoard;
      if (Suits(boards_[index], within)) return index;
    }
    return kNoBoard;
  }

  bool Help(uint64_t within) {
    const int index = FindJob(within);
    if (index == kNoBoard || IsOverfull()) return false;
    Board& board = boards_[index];
    if ((board.state++ & Board::kOpen) != 0 && Suits(board, within)) {
      const BudgetScope counted(board.budget);
      const WorkContext inherited{board.cancellation, board.numa_node, board.is_background,
                                  board.enclosing_jobs, board.budget};
      if (within == 0 && inherited.numa_node >= 0) KeepThreadOnNumaNode(inherited.numa_node);
      const WorkContext outer = std::exchange(this_thread.context, inherited);
      const FloatMode mode(board.float_mode);
      // Several workers may have seen the last spare place.
      if (within != 0 || SpareThreads(board) >= 0) board.job->Work(this_thread.seat);
      this_thread.context = outer;
    }
    if ((--board.state & ~Board::kOpen) == Board::kOwnerSleeps) WakeSleepers(board.state);
    return true;
  }

  // Returns whether the job has tasks ready again. If not, it has ended.
  bool AwaitHelpers(int index) {
    Board& board = boards_[index];
    SteadyClock::time_point end;
    for (uint32_t state = board.state; state != 0; state = board.state) {
      if ((state & Board::kOpen) != 0) return true;
      if (Help(Bit(index)) || end == SteadyClock::time_point()) end = SteadyClock::now() + kOwnersSpin;
      Pause();
      if (SteadyClock::now() < end) continue;
      --awake_;
      for (state = board.state |= Board::kOwnerSleeps; (state & Board::kHelpers) != 0; state = board.state)
        SleepWhileEqual(board.state, state);
      board.state &= ~Board::kOwnerSleeps;
      ++awake_;
    }
    return false;
  }

  void WakeHelpers(const Board& board, int wanted) {
    wanted = std::min(wanted, SpareThreads(board));
    if (wanted <= 0 || awake_ >= job_threads() || GivesWay(board)) return;
    const std::lock_guard lock(mutex_);
    for (int left = std::min(wanted, kWakesAtOnce); left > 0 && awake_ < job_threads(); --left)
      Wake(Worker::Call::kToWork);
  }

  // The methods from here to Wake need `mutex_`.

  int RequestLimit() const { return settings.inter_op > 0 ? settings.inter_op.load() : threads(); }

  void NoteRequests() { has_request_ = !requests_.empty() && serving_ < RequestLimit(); }

  void AppointStandby() {
    if (has_standby_ || settings.inter_op > 0 || serving_ >= std::max(kMostRequestThreads, 2 * threads()))
      return;
    has_standby_ = Wake(Worker::Call::kToStandBy);
  }

  bool Wake(Worker::Call call) {
    if (sleepers_.empty() && !StartWorker()) return false;
    // The one that slept last has the warmest cache.
    Worker* const worker = sleepers_.back();
    sleepers_.pop_back();
    worker->call = call;
    if (call == Worker::Call::kToWork) {
      ++awake_;
      ++waking_;
    }
    worker->wake.notify_one();
    return true;
  }

  bool StartWorker() {
    const int number = static_cast<int>(workers_.size());
    Worker& worker = workers_.emplace_back();
    try {
      StartThread("runnel-worker", [this, &worker, number] { RunWorker(worker, number); }).detach();
    } catch (const std::system_error&) {
      // Under a limit on processes the threads that exist do the work. A job's owner needs none.
      workers_.pop_back();
      return false;
    }
    sleepers_.push_back(&worker);
    return true;
  }

  [[noreturn]] void RunWorker(Worker& self, int number) {
    this_thread = {.is_counted = true, .seat = number + 1, .worker_number = number};
    const FloatMode mode;
    std::unique_lock lock(mutex_);
    for (SteadyClock::time_point idle_since = SteadyClock::now();;) {
      self.wake.wait(lock, [&] { return self.call != Worker::Call::kNone; });
      if (std::exchange(self.call, Worker::Call::kNone) == Worker::Call::kToWork) {
        --waking_;
      } else if (!StandBy(self, lock)) {
        sleepers_.push_back(&self);
        continue;
      }
      // Spinning would have paid, had it gone on.
      if (SteadyClock::now() < idle_since + kLongestSpin && --self.wakes_to_trial < 0) {
        self.spin = kLongestSpin;
        if (IsPollingAllowed()) {
          self.wakes_to_trial = self.wakes_between_trials;
          self.wakes_between_trials = std::min(2 * self.wakes_between_trials + 1, kMostWakesBetweenTrials);
        }
      }
      do {
        lock.unlock();
        idle_since = WorkUntilIdle(self);
        lock.lock();
      } while (!TryToRetire());
      sleepers_.push_back(&self);
    }
  }

  // Whoever shows new work and then finds every thread awake wakes nobody, so this looks once more.
  bool TryToRetire() {
    if (has_request_) return false;
    if (--awake_ >= job_threads() || FindJob(0) == kNoBoard) return true;
    ++awake_;
    return false;
  }

  // Watches the queue, and runs its first request if none has started for a while. Returns whether it did.
  bool StandBy(Worker& self, std::unique_lock<std::mutex>& lock) {
    uint64_t started = 0;
    do {
      started = requests_started_;
      self.wake.wait_for(lock, kStarvationTime, [] { return false; });
    } while (!requests_.empty() && started != requests_started_);
    has_standby_ = false;
    if (requests_.empty()) return false;
    ++awake_;
    Serve(lock);
    return true;
  }

  void Serve(std::unique_lock<std::mutex>& lock) {
    std::function<void()> request = std::move(requests_.front());
    requests_.pop_front();
    ++requests_started_;
    ++serving_;
    NoteRequests();
    if (serving_ + std::ssize(requests_) > RequestLimit() && !requests_.empty()) AppointStandby();
    ++steps_;
    lock.unlock();
    {
      const WriteBatch batch;
      std::exchange(request, nullptr)();
    }
    lock.lock();
    --steps_;
    --serving_;
    NoteRequests();
  }

  // Returns when it last had work.
  SteadyClock::time_point WorkUntilIdle(Worker& self) {
    while (true) {
      if (has_request_) {
        std::unique_lock lock(mutex_);
        while (has_request_) Serve(lock);
      }
      if (Help(0)) continue;
      const SteadyClock::time_point idle_since = SteadyClock::now();
      if (!settings.may_spin || !Spin(self, idle_since)) return idle_since;
    }
  }

  bool SeesWork() const { return has_request_ || (FindJob(0) != kNoBoard && !IsOverfull()); }

  // One spinner is the lookout. It takes the next request, for which nobody then needs waking, and in a
  // server it polls for tensors.
  bool Spin(Worker& self, SteadyClock::time_point idle_since) {
    const bool is_lookout = !has_lookout_.load(std::memory_order_relaxed) && !has_lookout_.exchange(true);
    if (is_lookout && IsPollingAllowed()) {
      SpinUntil([this] { return SeesWork(); }, self.spin);
      const bool has_paid = SeesWork();
      self.spin =
          has_paid ? std::min<SteadyClock::duration>(2 * self.spin + kSpinStep, kLongestSpin) : self.spin / 2;
      if (has_paid && self.spin == kLongestSpin) self.wakes_between_trials = self.wakes_to_trial = 0;
    } else {
      SpinWhileItPays(self, idle_since);
    }
    if (is_lookout) has_lookout_ = false;
    return SeesWork();
  }

  void SpinWhileItPays(Worker& self, SteadyClock::time_point idle_since) {
    Yielder yielder;
    bool has_core = true;
    for (SteadyClock::time_point now = idle_since; !IsOverfull(); now = SteadyClock::now()) {
      if (!settings.may_spin_between_steps && steps_ == 0) return;
      if (now >= self.next_yield) {
        has_core = yielder.Yield();
        self.next_yield = SteadyClock::now() + kYieldPeriod;
      }
      if (SeesWork()) {
        self.spin = kLongestSpin;
        return;
      }
      if (!has_core || now >= idle_since + self.spin) {
        self.spin /= 2;
        return;
      }
      Pause();
    }
  }

  // A child must not inherit a lock that a step holds, so a fork waits for the steps under way and holds back
  // new ones. The wait is bounded, since a step may never end.
  void HoldCallers() {
    ++forks_;
    if (this_thread.is_counted) return;
    const SteadyClock::time_point end = SteadyClock::now() + kLongestForkDelay;
    while ((has_request_ || steps_ + background_ > 0) && SteadyClock::now() < end) usleep(100);
  }

  void ReleaseCallers() {
    --forks_;
    WakeSleepers(forks_);
  }

  const int cores_;
  std::atomic<uint32_t> forks_{0};

  // Callers, and workers that do not sleep.
  alignas(64) std::atomic<int> awake_{0};
  // Workers that have been woken but have yet to run.
  std::atomic<int> waking_{0};
  // Callers and requests, in the foreground and in the background.
  std::atomic<int> steps_{0};
  std::atomic<int> background_{0};

  // What spinning workers watch. A board's own state decides whether it is open.
  alignas(64) std::atomic<uint64_t> open_{0};
  std::atomic<bool> has_request_{false};
  alignas(64) std::atomic<bool> has_lookout_{false};
  alignas(64) std::atomic<uint64_t> taken_{0};
  std::array<Board, kNoBoard> boards_;

  std::mutex mutex_;
  std::deque<std::function<void()>> requests_;
  int serving_ = 0;
  uint64_t requests_started_ = 0;
  bool has_standby_ = false;
  std::deque<Worker> workers_;
  std::vector<Worker*> sleepers_;
};

void SetThreadCount(int threads) { settings.threads = std::clamp(threads, 0, kMostThreads); }
void SetIntraOpThreads(int threads) { settings.intra_op = std::clamp(threads, 0, kMostThreads); }
void SetInterOpThreads(int threads) { settings.inter_op = std::min(threads, kMostThreads); }
void AllowSpinning(bool may_spin) { settings.may_spin = may_spin; }
void AllowSpinningBetweenSteps(bool may_spin) { settings.may_spin_between_steps = may_spin; }

int ThreadCount() { return Scheduler::Get().threads(); }
int IntraOpThreads() { return Scheduler::Get().job_threads(); }
bool AreCoresTaken() { return Scheduler::Get().AreCoresTaken(); }

void RunSoon(std::function<void()> request) {
  settings.inter_op < 0 ? RunOnCaller(std::move(request)) : Scheduler::Get().Submit(std::move(request));
}

const WorkContext& CurrentWork() { return this_thread.context; }

BudgetScope::BudgetScope(ThreadBudget* budget)
    : outer_(this_thread.context.budget), entered_(budget != outer_ ? budget : nullptr) {
  if (entered_ == nullptr) return;
  ++entered_->in_use;
  this_thread.context.budget = entered_;
}

BudgetScope::~BudgetScope() {
  if (entered_ != nullptr) --entered_->in_use;
  this_thread.context.budget = outer_;
}

StepScope::StepScope(const Cancellation* cancellation, int numa_node)
    : outer_(this_thread.context), is_outermost_(!this_thread.is_counted) {
  if (numa_node >= 0 && numa_node != outer_.numa_node) {
    numa_.emplace(numa_node);
    this_thread.context.numa_node = numa_node;
  }
  if (is_outermost_) Scheduler::Get().Enter(false);
  this_thread.context.cancellation = cancellation;
}

StepScope::~StepScope() {
  this_thread.context = outer_;
  if (is_outermost_) Scheduler::Get().Leave(false);
}

BackgroundScope::BackgroundScope()
    : was_(std::exchange(this_thread.context.is_background, true) ? Was::kInBackground
           : this_thread.is_counted                               ? Was::kInStep
                                                                  : Was::kOutside) {
  if (was_ == Was::kOutside) Scheduler::Get().Enter(true);
  if (was_ == Was::kInStep) Scheduler::Get().MoveToBackground(1);
}

BackgroundScope::~BackgroundScope() {
  this_thread.context.is_background = was_ == Was::kInBackground;
  if (was_ == Was::kOutside) Scheduler::Get().Leave(true);
  if (was_ == Was::kInStep) Scheduler::Get().MoveToBackground(-1);
}

void SharedJob::RunShared(int width) { Scheduler::Get().Run(*this, width); }

void SharedJob::Announce() {
  if (scheduler_ != nullptr) scheduler_->Announce(board_);
}

void SharedJob::Withdraw() {
  if (scheduler_ != nullptr) scheduler_->Withdraw(board_);
}

void SharedJob::Recruit(int width) {
  if (scheduler_ != nullptr) scheduler_->Recruit(board_, width);
}

bool SharedJob::MustLeave(Seat seat) const { return seat != 0 && scheduler_->MustLeave(board_); }

}  // namespace runnel
