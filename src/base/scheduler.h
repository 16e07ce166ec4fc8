#pragma once

// The one set of threads that computes: for requests, for the branches of a graph and for the pieces of a
// kernel's loops. It keeps as many threads awake as the process has cores, callers included. Its workers
// start when they are first needed, and again in a forked child. docs/internals/threads.md explains the
// design.

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>

#include "base/cores.h"
#include "base/float_mode.h"

namespace runnel {

class Cancellation;

// For the whole process. In each, 0 restores the default.
// How many threads compute at once. By default it is the cores of the affinity mask, or of the CPU quota.
void SetThreadCount(int threads);
// The same for kernels and branches alone, as intra_op_parallelism_threads asks.
void SetIntraOpThreads(int threads);
// The most requests that run at once. With a negative count they run on their caller.
void SetInterOpThreads(int threads);
// Whether an idle worker may look out for work for a moment before it sleeps. By default it may.
void AllowSpinning(bool may_spin);
// The same while no step runs. A server whose requests come from afar would spin in vain after each.
void AllowSpinningBetweenSteps(bool may_spin);

int ThreadCount();
int IntraOpThreads();

// Runs `request` soon on a worker. It must neither throw nor wait for another request. One that finds every
// core taken by long requests gets an extra thread after a millisecond, up to kMostRequestThreads.
inline constexpr int kMostRequestThreads = 64;
void RunSoon(std::function<void()> request);

// How many threads may compute for one user of the scheduler, such as a served model. Idle workers may look
// at it at any time, so it must never be destroyed.
struct ThreadBudget {
  std::atomic<int> limit{1};
  std::atomic<int> in_use{0};
};

// While one lives, the calling thread counts against `budget`, and workers help it only with what is left.
// Null, or the budget that it is under already, changes nothing.
class BudgetScope {
 public:
  explicit BudgetScope(ThreadBudget* budget);
  BudgetScope(const BudgetScope&) = delete;
  BudgetScope& operator=(const BudgetScope&) = delete;
  ~BudgetScope();

 private:
  ThreadBudget* const outer_;
  ThreadBudget* const entered_;
};

// What a piece of work inherits from the thread that shares it out.
struct WorkContext {
  const Cancellation* cancellation = nullptr;
  int numa_node = -1;
  bool is_background = false;
  // One bit for each shared job that the work is part of.
  uint64_t enclosing_jobs = 0;
  ThreadBudget* budget = nullptr;
};
const WorkContext& CurrentWork();

// While one lives, the calling thread computes for a step: it counts as one of the scheduler's threads, has
// the kernels' floating-point mode, and keeps to `numa_node` unless that is negative. Scopes may nest.
class StepScope {
 public:
  StepScope(const Cancellation* cancellation, int numa_node);
  StepScope(const StepScope&) = delete;
  StepScope& operator=(const StepScope&) = delete;
  ~StepScope();

 private:
  FloatMode float_mode_;
  WorkContext outer_;
  bool is_outermost_;
  std::optional<NumaScope> numa_;
};

// The same for work that no step waits for, such as loading a model. Workers help it only while no step runs.
class BackgroundScope {
 public:
  BackgroundScope();
  BackgroundScope(const BackgroundScope&) = delete;
  BackgroundScope& operator=(const BackgroundScope&) = delete;
  ~BackgroundScope();

 private:
  enum class Was : uint8_t { kOutside, kInStep, kInBackground };

  FloatMode float_mode_{FloatMode::kStandard};
  Was was_;
};

}  // namespace runnel
