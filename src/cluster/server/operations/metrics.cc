#include "cluster/server/operations/metrics.h"

#include <absl/strings/escaping.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <deque>

#include "base/error.h"
#include "cluster/transport/cluster.h"

namespace runnel {
namespace {

using prometheus::MetricFamily;
using Labels = std::vector<prometheus::ClientMetric::Label>;

class Families {
 public:
  // A name that ends in _total is a counter's.
  MetricFamily& Add(const std::string& name, std::string help) {
    const auto type =
        name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    return families_.emplace_back(MetricFamily{"runnel_" + name, std::move(help), type});
  }
  void Add(const std::string& name, std::string help, double value) {
    Put(Add(name, std::move(help)), {}, value);
  }

  static void Put(MetricFamily& family, Labels labels, double value) {
    prometheus::ClientMetric& metric = family.metric.emplace_back();
    metric.label = std::move(labels);
    metric.counter.value = metric.gauge.value = value;
  }

  std::vector<MetricFamily> List() const { return {families_.begin(), families_.end()}; }

 private:
  std::deque<MetricFamily> families_;
};

std::string MetricsText(const status::TaskStatus& task) {
  Families all;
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
  MetricFamily& calls = all.Add("calls_total", "gRPC calls that were answered, by status code.");
  for (const auto& count : task.calls()) Families::Put(calls, {{"code", count.code()}}, count.count());
  MetricFamily& sent = all.Add("sent_bytes_total", "Tensors to each peer, by path.");
  MetricFamily& received = all.Add("received_bytes_total", "Tensors from each peer, by path.");
  for (const auto& path : task.paths()) {
    // A peer names itself, in any bytes.
    const Labels labels{{"peer", absl::CHexEscape(path.task())}, {"path", path.name()}};
    Families::Put(sent, labels, path.sent_bytes());
    Families::Put(received, labels, path.received_bytes());
  }
  return prometheus::TextSerializer().Serialize(all.List());
}

}  // namespace

std::unique_ptr<HttpPage> ServeMetrics(const std::string& address, std::shared_ptr<const Gate> gate,
                                       std::function<status::TaskStatus()> describe) {
  Require(IsAddress(address), "'", address, "' is no address for metrics; write HOST:PORT");
  HttpPage::Content content{"/metrics", "text/plain; version=0.0.4; charset=utf-8",
                            [describe = std::move(describe)] { return MetricsText(describe()); }};
  return InContext([&] { return std::make_unique<HttpPage>(address, std::move(gate), std::move(content)); },
                   "cannot serve metrics");
}

}  // namespace runnel
