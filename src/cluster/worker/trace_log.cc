#include "cluster/worker/trace_log.h"

namespace runnel {
namespace {

constexpr int64_t kSamplePeriodNs = 1'000'000;

int64_t CountEntries(const proto::StepStats& stats) {
  int64_t entries = 0;
  for (const proto::DeviceStepStats& device : stats.dev_stats()) entries += device.node_stats_size();
  return entries;
}

// The node that is busy at each tick of the clock. A waiting _Recv is not.
void AddSamples(const std::vector<RecordedCall>& calls, proto::StepStats& stats) {
  for (const RecordedCall& call : calls) {
    if (call.op.ends_with("Recv")) continue;
    const int64_t first = (call.start_ns / kSamplePeriodNs + 1) * kSamplePeriodNs;
    const int64_t last = std::min(call.end_ns, first + TraceLog::kMaxEntries * kSamplePeriodNs);
    for (int64_t tick = first; tick <= last; tick += kSamplePeriodNs) {
      AddSpan(stats, Cat(call.device, "/samples"), call.node, Cat(call.node, " = ", call.op, "()"), tick,
              tick);
    }
  }
}

}  // namespace

void TraceLog::Handle(const proto::LoggingRequest& request, proto::LoggingResponse& response) {
  const std::lock_guard lock(mutex_);
  if (request.enable_rpc_logging()) ++loggers_;
  if (request.disable_rpc_logging() && loggers_ > 0) --loggers_;
  std::vector<int64_t> wanted(request.fetch_step_id().begin(), request.fetch_step_id().end());
  // Whoever traces other clients' steps cannot know their ids.
  if (request.ByteSizeLong() == 0) wanted.assign(oldest_first_.begin(), oldest_first_.end());
  for (const int64_t step_id : wanted) {
    if (!steps_.contains(step_id)) continue;
    proto::LoggingResponse::LabeledStepStats& step = *response.add_step();
    step.set_step_id(step_id);
    *step.mutable_step_stats() = Take(step_id);
  }
  while (request.clear() && !oldest_first_.empty()) Take(oldest_first_.front());
}

proto::StepStats TraceLog::Take(int64_t step_id) {
  proto::StepStats stats = std::move(steps_.extract(step_id).mapped());
  oldest_first_.erase(std::find(oldest_first_.begin(), oldest_first_.end(), step_id));
  entries_ -= CountEntries(stats);
  return stats;
}

void TraceLog::BeginTracing(const proto::TraceOpts& options) {
  const std::lock_guard lock(mutex_);
  recordings_.push_back(&options);
}

void TraceLog::EndTracing(const proto::TraceOpts& options) {
  const std::lock_guard lock(mutex_);
  std::erase(recordings_, &options);
}

std::optional<proto::TraceOpts> TraceLog::tracing() const {
  const std::lock_guard lock(mutex_);
  if (recordings_.empty()) return std::nullopt;
  proto::TraceOpts wanted;
  for (const proto::TraceOpts* options : recordings_) wanted.MergeFrom(*options);
  return wanted;
}

bool TraceLog::logs_transfers() const {
  const std::lock_guard lock(mutex_);
  return loggers_ > 0;
}

void TraceLog::AddTransfer(int64_t step_id, const TransferRecord& transfer) {
  const TransferEdge& edge = *transfer.edge;
  proto::StepStats stats;
  AddSpan(
      stats, edge.recv_device, "RecvTensor",
      Cat("[", transfer.bytes, "B] ", edge.tensor_name, " from ", edge.send_device, " to ", edge.recv_device),
      transfer.start_micros * 1000, transfer.end_micros * 1000);
  Add(step_id, stats);
}

void TraceLog::AddStep(int64_t step_id, const proto::TraceOpts& options, const RecordedCall& step,
                       const std::vector<RecordedCall>& calls, const GraphSpec& graph) {
  proto::StepStats stats;
  if (options.use_step_profiler()) {
    AddSpan(stats, step.device, step.node, Cat("step ", step_id), step.start_ns, step.end_ns);
  }
  if (options.use_kernel_profiler() || options.use_extended_profiler()) {
    AddTimeline(calls, graph, options.use_extended_profiler(), stats);
  }
  if (options.use_sample_profiler()) AddSamples(calls, stats);
  Add(step_id, stats);
}

void TraceLog::Add(int64_t step_id, proto::StepStats& stats) {
  if (stats.dev_stats().empty()) return;
  const std::lock_guard lock(mutex_);
  entries_ += CountEntries(stats);
  while (entries_ > kMaxEntries && !oldest_first_.empty()) Take(oldest_first_.front());
  const auto [step, is_new] = steps_.try_emplace(step_id);
  if (is_new) oldest_first_.push_back(step_id);
  AppendStepStats(stats, step->second);
}

}  // namespace runnel
