#include "serving/protocols/descriptions.h"

#include "cluster/transport/rpc_status.h"

namespace runnel::serving {
namespace {

void DescribeState(int64_t number, const VersionReport& version, wire::ModelVersionStatus& message) {
  message.set_version(number);
  message.set_state(version.state);
  message.mutable_status()->set_error_code(static_cast<proto::StatusCode>(version.status.code()));
  message.mutable_status()->set_error_message(WireMessage(version.status));
}

void DescribeTraffic(const VersionStatistics& statistics, wire::ServerStatus::Row& row) {
  double microseconds = 0;
  for (const auto& by_api : statistics.by_entrance) {
    for (const Latencies& latencies : by_api) {
      const prometheus::ClientMetric metric = latencies.Collect();
      row.set_requests(row.requests() + static_cast<int64_t>(metric.histogram.sample_count));
      microseconds += metric.histogram.sample_sum;
    }
  }
  if (row.requests() > 0) row.set_mean_seconds(microseconds / 1e6 / static_cast<double>(row.requests()));
}

}  // namespace

void DescribeVersion(const Servable& servable, std::string_view signature, wire::ModelSpec& spec) {
  spec.set_name(servable.name());
  spec.mutable_version()->set_value(servable.version());
  spec.set_signature_name(std::string(signature));
}

wire::GetModelStatusResponse DescribeStatus(const ModelReport& model) {
  wire::GetModelStatusResponse response;
  for (const auto& [number, version] : model.versions)
    DescribeState(number, version, *response.add_model_version_status());
  return response;
}

wire::ServerStatus DescribeServer(const Host& host) {
  wire::ServerStatus server;
  server.set_is_ready(host.IsReady());
  for (const ModelReport& model : host.models.ReportAll()) {
    if (model.versions.empty()) server.add_rows()->set_model(model.traffic->name);
    for (const auto& [number, version] : model.versions) {
      wire::ServerStatus::Row& row = *server.add_rows();
      row.set_model(model.traffic->name);
      DescribeState(number, version, *row.mutable_version());
      for (const auto& [label, labelled] : model.labels) {
        if (labelled == number) row.add_labels(label);
      }
      if (version.servable != nullptr) DescribeTraffic(version.servable->statistics(), row);
    }
  }
  return server;
}

}  // namespace runnel::serving
