#pragma once

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <deque>
#include <string>
#include <vector>

namespace runnel {

// A page of metrics in the making.
class MetricFamilies {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  prometheus::MetricFamily& Add(std::string whole_name, std::string help, prometheus::MetricType type) {
    return families_.emplace_back(prometheus::MetricFamily{std::move(whole_name), std::move(help), type});
  }
  // These two are for Runnel's own. A name that ends in _total is a counter's.
  prometheus::MetricFamily& Add(const std::string& name, std::string help) {
    return Add("runnel_" + name, std::move(help),
               name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge);
  }
  void Add(const std::string& name, std::string help, double value) {
    Put(Add(name, std::move(help)), {}, value);
  }

  static void Put(prometheus::MetricFamily& family, Labels labels, double value) {
    prometheus::ClientMetric& metric = family.metric.emplace_back();
    metric.label = std::move(labels);
    metric.counter.value = metric.gauge.value = value;
  }

  std::string Serialize() const {
    return prometheus::TextSerializer().Serialize({families_.begin(), families_.end()});
  }

 private:
  std::deque<prometheus::MetricFamily> families_;
};

}  // namespace runnel
