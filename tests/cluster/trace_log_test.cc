#include "cluster/worker/trace_log.h"

#include <gtest/gtest.h>

namespace runnel::test {
namespace {

constexpr int64_t kMs = 1'000'000;

proto::LoggingResponse FetchAll(TraceLog& log) {
  proto::LoggingResponse response;
  log.Handle({}, response);
  return response;
}

TEST(TraceLog, SamplesBusyNodesAndListsAllocations) {
  const std::vector<RecordedCall> calls = {
      {"brief", "Neg", "cpu", 1, 2},
      {"idle", "_Recv", "cpu", 0, 9 * kMs},
      {"long", "MatMul", "cpu", kMs / 2, 3 * kMs + 1, {{DType::kFloat, {5}, 20, nullptr, true}}}};
  proto::TraceOpts options;
  options.set_use_sample_profiler(true);
  options.set_use_extended_profiler(true);
  TraceLog log;
  log.AddStep(7, options, {}, calls, {});
  const proto::StepStats stats = FetchAll(log).step(0).step_stats();
  EXPECT_EQ(stats.dev_stats(0).node_stats(2).memory(0).total_bytes(), 20);
  EXPECT_EQ(stats.dev_stats(1).device(), "cpu/samples");
  ASSERT_EQ(stats.dev_stats(1).node_stats_size(), 3);
  for (const auto& sample : stats.dev_stats(1).node_stats()) EXPECT_EQ(sample.node_name(), "long");
  EXPECT_EQ(FetchAll(log).step_size(), 0);
}

TEST(TraceLog, DropsTheOldestStepsWhenFull) {
  proto::TraceOpts options;
  options.set_use_sample_profiler(true);
  TraceLog log;
  for (int64_t step = 0; step < 3; ++step) {
    log.AddStep(step, options, {}, {{"n", "Op", "cpu", 0, TraceLog::kMaxEntries / 2 * kMs}}, {});
  }
  const proto::LoggingResponse response = FetchAll(log);
  ASSERT_EQ(response.step_size(), 2);
  EXPECT_EQ(response.step(0).step_id(), 1);
}

}  // namespace
}  // namespace runnel::test
