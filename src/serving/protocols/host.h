#pragma once

#include <atomic>
#include <functional>

#include "cluster/rpc/rpc_server.h"
#include "serving/http/http_server.h"
#include "serving/protocols/dispatcher.h"

namespace runnel::serving {

// What the protocols need of the server. It outlives their listeners, but not every request.
struct Host {
  bool IsReady() const { return !is_stopping && models.IsReady(); }

  ModelSet& models;
  size_t most_request_bytes;
  // Of a REST request. Zero or less is none.
  std::chrono::milliseconds rest_timeout;
  // Empty for no metrics over REST.
  std::string metrics_path;
  bool replies_as_content;
  // Throws PERMISSION_DENIED for a caller who may not reload or profile.
  std::function<void(const ServerCall& call)> check_operator;
  Dispatcher dispatcher;
  std::atomic<bool> is_stopping{false};
};

// PredictionService and ModelService, and the method that `runnel status` calls.
void AddTensorFlowMethods(Host& host, RpcServer::Methods& methods);
// inference.GRPCInferenceService.
void AddOpenInferenceMethods(Host& host, RpcServer::Methods& methods);
// Both protocols, health and metrics. What it throws is the reply.
void ServeRest(Host& host, const std::shared_ptr<HttpCall>& call);

// For Prometheus.
std::string ModelMetrics(const Host& host);

}  // namespace runnel::serving
