#include "cluster/server/operations/metrics.h"

#include <absl/strings/escaping.h>

#include "base/error.h"
#include "cluster/server/operations/metric_families.h"
#include "cluster/transport/cluster.h"

namespace runnel {

std::string MetricsText(const status::TaskStatus& task) {
  MetricFamilies all;
  all.Add("uptime_seconds", "Since the task started.", task.uptime_seconds());
  all.Add("resident_bytes", "The process's resident memory.", task.resident_bytes());
  all.Add("tensor_bytes", "What tensors and scratch space take.", task.tensor_bytes());
  all.Add("memory_limit_bytes", "What they may take.", task.memory_limit_bytes());
  all.Add("sessions", "Worker sessions.", task.sessions_size());
  all.Add("eager_contexts", "Contexts of TensorFlow 2 clients.", task.contexts_size());
  all.Add("steps_total", "Graphs, functions and eager ops that were started.", task.steps());
  all.Add("open_steps", "Steps that have not been cleaned up.", task.open_steps());
  all.Add("longest_wait_seconds", "How long the step that has waited longest has waited.",
          task.waits().empty() ? 0 : task.waits(0).seconds());
  all.Add("open_calls", "gRPC calls that have not ended.", task.open_calls());
  prometheus::MetricFamily& calls = all.Add("calls_total", "gRPC calls that were answered, by status code.");
  for (const auto& count : task.calls()) MetricFamilies::Put(calls, {{"code", count.code()}}, count.count());
  prometheus::MetricFamily& sent = all.Add("sent_bytes_total", "Tensors to each peer, by path.");
  prometheus::MetricFamily& received = all.Add("received_bytes_total", "Tensors from each peer, by path.");
  for (const auto& path : task.paths()) {
    // A peer names itself, in any bytes.
    const MetricFamilies::Labels labels{{"peer", absl::CHexEscape(path.task())}, {"path", path.name()}};
    MetricFamilies::Put(sent, labels, path.sent_bytes());
    MetricFamilies::Put(received, labels, path.received_bytes());
  }
  return all.Serialize();
}

std::unique_ptr<HttpPage> ServeMetrics(const std::string& address, std::shared_ptr<const Gate> gate,
                                       std::function<std::string()> make) {
  Require(IsAddress(address), "'", address, "' is no address for metrics; write HOST:PORT");
  HttpPage::Content content{"/metrics", std::string(kMetricsType), std::move(make)};
  return InContext([&] { return std::make_unique<HttpPage>(address, std::move(gate), std::move(content)); },
                   "cannot serve metrics");
}

}  // namespace runnel
