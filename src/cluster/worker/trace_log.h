#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "cluster/transport/task_rendezvous.h"
#include "formats/trace/step_stats.h"
#include "proto/worker.pb.h"

namespace runnel {

// What the Logging and Tracing calls ask a worker to keep, by step, until it is fetched. The oldest steps
// make room beyond kMaxEntries. Thread-safe.
class TraceLog {
 public:
  static constexpr int64_t kMaxEntries = 1 << 18;

  void Handle(const proto::LoggingRequest& request, proto::LoggingResponse& response);

  // Recordings may overlap. `options` must stay where it is until EndTracing.
  void BeginTracing(const proto::TraceOpts& options);
  void EndTracing(const proto::TraceOpts& options);

  // All that the open recordings ask for, if there are any.
  std::optional<proto::TraceOpts> tracing() const;
  bool logs_transfers() const;

  void AddTransfer(int64_t step_id, const TransferRecord& transfer);
  // `step` spans the whole of a run of `graph`.
  void AddStep(int64_t step_id, const proto::TraceOpts& options, const RecordedCall& step,
               const std::vector<RecordedCall>& calls, const GraphSpec& graph);

 private:
  void Add(int64_t step_id, proto::StepStats& stats);
  // Needs the lock.
  proto::StepStats Take(int64_t step_id);

  mutable std::mutex mutex_;
  // Each master that traces a step turns logging on and then off, so it counts.
  int64_t loggers_ = 0;
  std::vector<const proto::TraceOpts*> recordings_;
  std::map<int64_t, proto::StepStats> steps_;
  std::deque<int64_t> oldest_first_;
  int64_t entries_ = 0;
};

}  // namespace runnel
