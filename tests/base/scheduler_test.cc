#include "base/scheduler.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>
#include <set>
#include <thread>

#include "base/allocator.h"
#include "base/cancellation.h"
#include "base/hash.h"
#include "base/low_priority.h"
#include "base/own_thread.h"
#include "base/parallel.h"
#include "base/timer.h"
#include "support/op_harness.h"
#include "support/threads.h"

namespace runnel::test {
namespace {

constexpr double kCostly = 1e6;

// Runs `body` on each of so many threads at once, as the pieces of one loop.
bool OnThreads(
    int threads, const std::function<void()>& body = [] {}) {
  Meeting meeting(threads);
  std::atomic<bool> met = true;
  ParallelFor(threads, kCostly, [&](int64_t /*begin*/, int64_t /*end*/) {
    if (!meeting.Attend()) met = false;
    body();
  });
  return met;
}

TEST(Loops, KeepToTheirThreadBudget) {
  const ScopedThreads scope(8);
  static ThreadBudget budget;
  for (const int limit : {1, 3}) {
    budget.limit = limit;
    const BudgetScope counted(&budget);
    EXPECT_TRUE(OnThreads(limit));
    std::atomic<int> working = 0;
    ParallelFor(64, kCostly, [&](int64_t /*begin*/, int64_t /*end*/) {
      EXPECT_LE(++working, limit);
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      --working;
    });
  }
  EXPECT_EQ(budget.in_use, 0);
  EXPECT_TRUE(OnThreads(8));
}

TEST(LowPriority, DoesNotPassToTheThreadsThatItStarts) {
  const auto niceness = [] { return getpriority(PRIO_PROCESS, gettid()); };
  const int usual = niceness();
  RunAtLowPriority([&] {
    EXPECT_EQ(niceness(), std::min(usual + 10, 19));
    for (int round = 0; round < 2; ++round)
      StartThread("child", [&] {
        EXPECT_TRUE(niceness() == usual && sched_getscheduler(0) == SCHED_OTHER);
      }).join();
  });
  EXPECT_TRUE(Fails([] { RunAtLowPriority([] { throw NotFound("lost"); }); }, Code::kNotFound, "lost"));
}

TEST(Loops, CoverEachItemOnceInTheSamePiecesOnAnyNumberOfThreads) {
  for (const auto& [count, ns] : {std::pair<int64_t, double>(0, kCostly),
                                  {1, kCostly},
                                  {2, kCostly},
                                  {1001, 50},
                                  {1001, kCostly},
                                  {300000, 0.1}}) {
    std::set<std::set<std::pair<int64_t, int64_t>>> divisions;
    for (const int threads : {1, 2, 3, 70}) {
      const ScopedThreads scope(threads);
      std::mutex mutex;
      std::set<std::pair<int64_t, int64_t>> pieces;
      std::vector<int> visits(count);
      ParallelFor(count, ns, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) ++visits[i];
        const std::lock_guard lock(mutex);
        pieces.emplace(begin, end);
      });
      ParallelItems(count, ns, [&](Items& items) {
        while (const std::optional<int64_t> item = items.Next()) ++visits[*item];
      });
      EXPECT_EQ(visits, std::vector<int>(count, 2));
      divisions.insert(pieces);
    }
    EXPECT_EQ(divisions.size(), 1);
    EXPECT_TRUE(count < 1000 || ns < kCostly || divisions.begin()->size() >= 4 * size_t{64});
  }
}

TEST(Loops, RunSideBySideEvenInsideOneAnother) {
  const ScopedThreads scope(6);
  EXPECT_TRUE(OnThreads(6));
  Meeting meeting(6);
  EXPECT_TRUE(OnThreads(2, [&] { OnThreads(3, [&] { EXPECT_TRUE(meeting.Attend()); }); }));
}

TEST(Loops, SurviveManyCallersAndDeepNests) {
  const ScopedThreads scope(5);
  std::atomic<int64_t> leaves = 0;
  const std::function<void(int)> nest = [&](int depth) {
    if (depth == 0) return void(++leaves);
    ParallelFor(3, kCostly, [&](int64_t /*begin*/, int64_t /*end*/) { nest(depth - 1); });
  };
  {
    std::vector<std::jthread> callers(20);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int round = 0; round < 20; ++round) {
          const StepScope step(nullptr, -1);
          nest(5);
        }
      });
    }
  }
  EXPECT_EQ(leaves, 20 * 20 * 243);
}

TEST(Loops, ReportTheEarliestFailure) {
  const ScopedThreads scope(4);
  for (int round = 0; round < 50; ++round) {
    const auto fail_late = [](int64_t begin, int64_t /*end*/) { Require(begin < 40, "item ", begin, "."); };
    ASSERT_TRUE(Fails([&] { ParallelFor(100, kCostly, fail_late); }, Code::kInvalidArgument, "item 40."));
  }
}

TEST(Loops, OfItemsStopWhenTheStepIsCancelled) {
  const ScopedThreads scope(1);
  Cancellation cancellation;
  const StepScope step(&cancellation, -1);
  int done = 0;
  const auto cancel_midway = [&](Items& items) {
    while (items.Next()) {
      if (++done == 10) cancellation.Cancel(Aborted("enough").status());
    }
  };
  EXPECT_TRUE(Fails([&] { ParallelItems(100, kCostly, cancel_midway); }, Code::kAborted, "enough"));
  EXPECT_EQ(done, 10);
  // This kind may be updating a variable.
  ParallelFor(100, kCostly, [&](int64_t begin, int64_t end) { done += static_cast<int>(end - begin); });
  EXPECT_EQ(done, 110);
}

// How many threads take part in a loop whose pieces are slow enough for any to come.
size_t CountHelpedThreads() {
  std::mutex mutex;
  std::set<std::thread::id> threads;
  ParallelFor(50, kCostly, [&](int64_t /*begin*/, int64_t /*end*/) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    const std::lock_guard lock(mutex);
    threads.insert(std::this_thread::get_id());
  });
  return threads.size();
}

// A step on another thread, which lasts as long as this does.
class OtherStep {
 public:
  OtherStep() { begun_.get_future().wait(); }
  OtherStep(const OtherStep&) = delete;
  OtherStep& operator=(const OtherStep&) = delete;
  ~OtherStep() { end_.set_value(); }

 private:
  std::promise<void> begun_;
  std::promise<void> end_;
  std::jthread thread_{[this] {
    const StepScope step(nullptr, -1);
    begun_.set_value();
    end_.get_future().wait();
  }};
};

TEST(Scheduler, CountsCallersAsThreads) {
  const ScopedThreads scope(2);
  const OtherStep other;
  const StepScope step(nullptr, -1);
  EXPECT_EQ(CountHelpedThreads(), 1);
}

TEST(Scheduler, HelpsBackgroundWorkOnlyWhileNoStepRuns) {
  const ScopedThreads scope(4);
  const BackgroundScope loading;
  EXPECT_TRUE(OnThreads(4));
  const OtherStep other;
  EXPECT_EQ(CountHelpedThreads(), 1);
}

TEST(Scheduler, DoesNotLetLongRequestsStarveAnother) {
  const ScopedThreads scope(1);
  Meeting meeting(5);
  std::vector<std::promise<bool>> results(5);
  for (std::promise<bool>& result : results) RunSoon([&] { result.set_value(meeting.Attend()); });
  for (std::promise<bool>& result : results) EXPECT_TRUE(result.get_future().get());
}

TEST(Scheduler, GivesEveryThreadTheKernelsModeAndLeavesTheHostsAlone) {
  const ScopedThreads scope(3);
  volatile float tiny = 1e-40F;
  volatile float one = 1;
  std::fesetround(FE_UPWARD);
  {
    const StepScope step(nullptr, NumaNodes().front());
    EXPECT_TRUE(OnThreads(3, [&] {
      EXPECT_EQ(tiny * 2, 0);
      EXPECT_EQ(one + 1e-20F, 1);
    }));
  }
  EXPECT_GT(tiny * 2, 0);
  EXPECT_GT(one + 1e-20F, 1);
  std::fesetround(FE_TONEAREST);
}

TEST(Scheduler, KeepsTheHostsSignalsOffItsThreads) {
  const ScopedThreads scope(3);
  std::atomic<int> listening = 0;
  OnThreads(3, [&] {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    listening += sigismember(&blocked, SIGINT) == 0 ? 1 : 0;
  });
  EXPECT_EQ(listening, 1);
}

#if !defined(__SANITIZE_THREAD__)  // It refuses to start threads after a fork.
TEST(Scheduler, StartsAfreshInAForkedChild) {
  const ScopedThreads scope(3);
  const auto use_all = [] {
    const auto meeting = std::make_shared<Meeting>(3);
    RunSoon([meeting] { meeting->Attend(); });
    const Timer timer(std::chrono::milliseconds(1), [meeting] { meeting->Attend(); });
    const bool met = meeting->Attend();
    const StepScope step(nullptr, -1);
    return met && OnThreads(3, [] { Scratch<char>(1 << 20); });
  };
  ASSERT_TRUE(use_all());
  const std::jthread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const StepScope step(nullptr, -1);
      ParallelFor(8, kCostly, [](int64_t /*begin*/, int64_t /*end*/) { Scratch<char>(1 << 20); });
    }
  });
  for (int round = 0; round < 10; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(use_all() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}
#endif

TEST(RandomIds, DifferInAForkedChild) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  RandomId();
  const pid_t child = fork();
  const uint64_t own = RandomId();
  if (child == 0) _exit(write(ends[1], &own, sizeof(own)) < 0 ? 1 : 0);
  close(ends[1]);
  uint64_t childs = own;
  EXPECT_EQ(read(ends[0], &childs, sizeof(childs)), sizeof(childs));
  EXPECT_NE(childs, own);
  close(ends[0]);
  waitpid(child, nullptr, 0);
}

TEST(Cores, FollowTheLeastQuotaOfEitherHierarchy) {
  using Files = std::vector<std::pair<std::string, std::string>>;
  const std::vector<std::tuple<std::string, Files, std::optional<int>>> cases = {
      {"0::/", {{"cpu.max", "max 100000"}}, std::nullopt},
      {"0::/", {{"cpu.max", "50000 100000"}}, 1},
      {"0::/pod/app", {{"pod/cpu.max", "250000 100000"}, {"pod/app/cpu.max", "800000 100000"}}, 3},
      {"4:cpu,cpuacct:/job\n3:cpuset:/",
       {{"cpu/job/cpu.cfs_quota_us", "400000"}, {"cpu/job/cpu.cfs_period_us", "100000"}},
       4},
      {"4:cpu:/", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}, std::nullopt},
  };
  for (const auto& [groups, files, expected] : cases) {
    const TemporaryFolder root;
    const auto write = [&](const std::string& name, const std::string& text) {
      std::filesystem::create_directories(std::filesystem::path(root / name).parent_path());
      std::ofstream(root / name) << text << "\n";
    };
    write("proc/self/cgroup", groups);
    for (const auto& [name, text] : files) write("sys/fs/cgroup/" + name, text);
    EXPECT_EQ(CoresInQuota(root.path()), expected) << groups;
  }
}

}  // namespace
}  // namespace runnel::test
