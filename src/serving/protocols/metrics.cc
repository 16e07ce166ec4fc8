// The server's figures for Prometheus, under TensorFlow Serving's names where it has them.

#include <absl/strings/ascii.h>

#include "base/memory_limit.h"
#include "base/paths.h"
#include "cluster/server/operations/metric_families.h"
#include "serving/protocols/host.h"

namespace runnel::serving {
namespace {

using Labels = MetricFamilies::Labels;
using Kind = prometheus::MetricType;

constexpr std::array<const char*, kApis> kApiNames{"Predict", "Classify", "Regress", "MultiInference",
                                                   "Infer"};

Labels With(Labels labels, std::string name, std::string value) {
  labels.push_back({std::move(name), std::move(value)});
  return labels;
}

class MetricsPage {
 public:
  void AddAnswers(const std::string& model, const AnswerCounts& answers) {
    for (size_t code = 0; code < answers.counts.size(); ++code) {
      if (answers.counts[code] == 0) continue;
      const std::string status = absl::StatusCodeToString(static_cast<Code>(code));
      MetricFamilies::Put(requests_, {{"model_name", model}, {"status", status}}, answers.counts[code]);
    }
  }

  void AddModel(const ModelReport& model) {
    const ModelTraffic& traffic = *model.traffic;
    const ModelStatistics& statistics = traffic.statistics;
    const Labels named{{"model_name", traffic.name}};
    AddAnswers(traffic.name, statistics.answers);
    MetricFamilies::Put(admitted_, named, traffic.queue->CountAdmitted());
    MetricFamilies::Put(loads_, {{"model_path", model.base_path}, {"status", "success"}}, statistics.loads);
    MetricFamilies::Put(loads_, {{"model_path", model.base_path}, {"status", "fail"}},
                        statistics.failed_loads);
    PutHistogram(batch_waits_, named, statistics.batch_waits);
    PutHistogram(examples_, {{"model", traffic.name}}, statistics.examples);
    MetricFamilies::Put(all_examples_, {{"model", traffic.name}},
                        statistics.examples.Collect().histogram.sample_sum);
    for (const auto& [number, version] : model.versions) {
      const Labels versioned = With(named, "version", Cat(number));
      MetricFamilies::Put(available_, versioned, version.servable != nullptr ? 1 : 0);
      if (version.servable != nullptr)
        AddVersion(versioned, JoinPath(model.base_path, Cat(number)), version.servable->statistics());
    }
  }

  std::string Finish() {
    all_.Add("tensor_bytes", "What tensors and scratch space take.",
             static_cast<double>(std::max<int64_t>(0, MemoryInUse())));
    all_.Add("memory_limit_bytes", "What they may take.", static_cast<double>(MemoryLimit()));
    return all_.Serialize();
  }

 private:
  static void PutHistogram(prometheus::MetricFamily& family, Labels labels,
                           const prometheus::Histogram& histogram) {
    prometheus::ClientMetric metric = histogram.Collect();
    metric.label = std::move(labels);
    if (metric.histogram.sample_count > 0) family.metric.push_back(std::move(metric));
  }

  void AddVersion(const Labels& labels, const std::string& path, VersionStatistics& statistics) {
    MetricFamilies::Put(load_times_, {{"model_path", path}},
                        std::chrono::duration<double, std::micro>(statistics.load_time).count());
    PutHistogram(warm_ups_, {{"model_path", path}, {"status", "OK"}}, statistics.warm_up);
    for (size_t index = 0; index < kApis; ++index) {
      const auto api = static_cast<Api>(index);
      const std::string name = kApiNames[index];
      PutHistogram(latencies_, With(With(labels, "API", name), "entrypoint", "GRPC"),
                   statistics.requests(api, Entrance::kGrpc));
      PutHistogram(latencies_, With(With(labels, "API", absl::AsciiStrToLower(name)), "entrypoint", "REST"),
                   statistics.requests(api, Entrance::kRest));
      PutHistogram(runs_, With(With(labels, "API", name), "runtime", "TF1"), statistics.runs(api));
    }
  }

  MetricFamilies all_;
  prometheus::MetricFamily& requests_ =
      all_.Add(":tensorflow:serving:request_count", "Requests, by status code.", Kind::Counter);
  prometheus::MetricFamily& latencies_ = all_.Add(
      ":tensorflow:serving:request_latency", "Microseconds of each request that succeeded.", Kind::Histogram);
  prometheus::MetricFamily& runs_ = all_.Add(":tensorflow:serving:runtime_latency",
                                             "Microseconds of the model's part in it.", Kind::Histogram);
  prometheus::MetricFamily& examples_ =
      all_.Add(":tensorflow:serving:request_example_counts", "tf.Examples in a request.", Kind::Histogram);
  prometheus::MetricFamily& all_examples_ =
      all_.Add(":tensorflow:serving:request_example_count_total", "tf.Examples in all.", Kind::Counter);
  prometheus::MetricFamily& batch_waits_ =
      all_.Add(":tensorflow:serving:batching_session:queuing_latency",
               "Microseconds that a request waited for its batch.", Kind::Histogram);
  prometheus::MetricFamily& warm_ups_ = all_.Add(":tensorflow:serving:model_warmup_latency",
                                                 "Microseconds of a version's warm-up.", Kind::Histogram);
  prometheus::MetricFamily& loads_ = all_.Add(":tensorflow:cc:saved_model:load_attempt_count",
                                              "Loads of a model's versions.", Kind::Counter);
  prometheus::MetricFamily& load_times_ =
      all_.Add(":tensorflow:cc:saved_model:load_latency", "Microseconds of a version's load.", Kind::Counter);
  prometheus::MetricFamily& admitted_ = all_.Add("queued_requests", "Requests that wait or run.");
  prometheus::MetricFamily& available_ = all_.Add("version_available", "Whether a version takes requests.");
};

}  // namespace

std::string ModelMetrics(const Host& host) {
  MetricsPage page;
  page.AddAnswers("", host.dispatcher.unknown_model_answers());
  for (const ModelReport& model : host.models.ReportAll()) page.AddModel(model);
  return page.Finish();
}

}  // namespace runnel::serving
