#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "session/model_interface.h"

namespace runnel::serving {

// What a model server's flags say, whether they are `runnel serve`'s or TensorFlow Serving's. An empty path
// or address means that there is none. Times are in seconds.
struct ServerSettings {
  // A file of models, or else one model.
  std::string models_file;
  std::string model_name;
  std::string model_path;
  // Whether it fails to start without a version of each model, where it could wait for one.
  bool needs_versions = false;
  double models_file_period = 0;
  double folder_period = 1;
  int most_retries = 5;
  double retry_period = 60;
  bool allows_labels_for_unavailable = false;

  std::vector<std::string> tags;
  std::string precision;
  // May be null. Samples of these inputs, in place of those in a warm-up file.
  std::function<std::vector<std::vector<Tensor>>(std::vector<ModelPort> inputs)> read_samples;
  std::string session_config_file;
  int intra_op_threads = 0;
  int inter_op_threads = 0;
  bool warms_up = true;
  int warm_up_rounds = 1;
  bool batches = false;
  bool batches_by_model = false;
  std::string batching_file;
  // It takes the place of the rest of this group.
  std::string platform_file;

  // Each is "HOST:PORT".
  std::string grpc_address;
  std::string http_address;
  std::string metrics_address;
  std::string socket_path;
  // Each is "NAME=VALUE".
  std::vector<std::string> grpc_arguments;
  // On the HTTP port. A MonitoringConfig may name another.
  std::string metrics_path;
  std::string monitoring_file;
  bool has_profiler = true;
  bool allows_cors = false;
  bool checks_methods = false;
  bool replies_as_content = false;

  std::vector<std::string> allow_from;
  std::vector<std::string> allowed_folders;
  // For both protocols. With an authority, callers need a certificate too.
  std::string tls_certificate;
  std::string tls_key;
  std::string tls_authority;
  // An SSLConfig, which is for gRPC alone.
  std::string ssl_file;

  uint64_t most_request_bytes = uint64_t{256} << 20;
  int64_t most_queued_requests = 1024;
  double rest_timeout = 30;
  double client_patience = 10;
  double drain_timeout = 25;
};

}  // namespace runnel::serving
