#include "serving/setup.h"

#include <absl/strings/numbers.h>

#include <algorithm>

#include "formats/message_file.h"
#include "formats/tensor_proto.h"
#include "tensor/precision.h"

namespace runnel::serving {
namespace {

TlsIdentity ReadSslConfig(const std::string& path) {
  wire::SSLConfig config;
  ReadMessageFile(path, config);
  Require(!config.server_key().empty() && !config.server_cert().empty(), "'", path,
          "' needs a server_key and a server_cert");
  Require(!config.client_verify() || !config.custom_ca().empty(), "'", path,
          "' has client_verify, which needs a custom_ca");
  return {config.server_cert(),  config.server_key(), config.custom_ca(), path, path, path,
          config.client_verify()};
}

TlsIdentity ReadTlsFiles(const ServerSettings& settings) {
  const std::string& certificate = settings.tls_certificate;
  Require(!certificate.empty() && !settings.tls_key.empty(), "TLS needs both --tls-cert and --tls-key");
  const bool is_mutual = !settings.tls_authority.empty();
  TlsIdentity tls =
      TlsIdentity::Read(certificate, settings.tls_key, is_mutual ? settings.tls_authority : certificate);
  tls.is_mutual = is_mutual;
  return tls;
}

void ReadPlatform(const std::string& path, LoadOptions& load) {
  wire::PlatformConfigMap map;
  ReadMessageFile(path, map);
  const auto found = std::find_if(map.platform_configs().begin(), map.platform_configs().end(),
                                  [](const auto& platform) { return platform.key() == "tensorflow"; });
  wire::SavedModelBundleSourceAdapterConfig adapter;
  Require(found != map.platform_configs().end() &&
              ParseBytes(found->value().source_adapter_config().value(), adapter),
          "'", path, "' has no SavedModelBundleSourceAdapterConfig for the platform 'tensorflow'");
  const auto& bundle = adapter.legacy_config();
  InContext(
      [&] {
        load.servable.config = SessionConfigFromProto(bundle.session_config());
        if (!bundle.mixed_precision().empty())
          load.servable.config.rewrites.precision = ParsePrecision(bundle.mixed_precision());
        if (bundle.has_batching_parameters())
          load.servable.batching = BatchingFromProto(bundle.batching_parameters());
      },
      path);
  load.servable.tags.assign(bundle.saved_model_tags().begin(), bundle.saved_model_tags().end());
  load.batches_by_model = bundle.enable_per_model_batching_params();
  load.warms_up = bundle.enable_model_warmup();
  load.warm_up_rounds = std::max(1, bundle.model_warmup_options().num_request_iterations().value());
}

void ReadLoadFlags(const ServerSettings& settings, LoadOptions& load) {
  SessionConfig& config = load.servable.config = ReadSessionConfig(settings.session_config_file);
  if (settings.intra_op_threads > 0) config.intra_op_threads = settings.intra_op_threads;
  if (settings.inter_op_threads > 0) config.inter_op_threads = settings.inter_op_threads;
  Require(settings.batches || settings.batching_file.empty(),
          "--batching_parameters_file needs --enable_batching");
  if (settings.batches)
    load.servable.batching =
        settings.batching_file.empty() ? BatchingFromProto({}) : ReadBatching(settings.batching_file);
  load.servable.tags = settings.tags;
  load.batches_by_model = settings.batches_by_model;
  load.warms_up = settings.warms_up;
  load.warm_up_rounds = std::max(1, settings.warm_up_rounds);
}

}  // namespace

size_t MostArrivingBytes(const ServerSettings& settings) {
  constexpr uint64_t kLargestAtOnce = 4;
  return std::max<size_t>(kLargestAtOnce * std::min(settings.most_request_bytes, UINT64_MAX / 16),
                          QueueLimits().bytes);
}

Access ReadServerAccess(const ServerSettings& settings) {
  Access access;
  const bool has_files = !(settings.tls_certificate + settings.tls_key + settings.tls_authority).empty();
  Require(!has_files || settings.ssl_file.empty(), "give either --ssl_config_file or the --tls flags");
  if (has_files) access.tls = ReadTlsFiles(settings);
  if (!settings.ssl_file.empty()) access.tls = ReadSslConfig(settings.ssl_file);
  // Whoever can reach the port may ask for predictions, unless the operator says otherwise.
  const std::vector<std::string> everyone{"::/0"};
  InContext([&] { access.AllowFrom(settings.allow_from.empty() ? everyone : settings.allow_from); },
            "--allow-from");
  return access;
}

RpcTuning ReadRpcTuning(const ServerSettings& settings) {
  RpcTuning tuning{
      .most_request_bytes = static_cast<int>(std::min<uint64_t>(settings.most_request_bytes, INT_MAX)),
      .most_buffered_bytes = MostArrivingBytes(settings),
      .least_threads = 1,
      .socket_path = settings.socket_path};
  for (const std::string& argument : settings.grpc_arguments) {
    if (argument.empty()) continue;
    const size_t equals = argument.find('=');
    Require(equals != std::string::npos, "--grpc_channel_arguments has '", argument, "'; write NAME=VALUE");
    const auto& [name, value] =
        tuning.arguments.emplace_back(argument.substr(0, equals), argument.substr(equals + 1));
    if (int bytes = 0; name == GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH && absl::SimpleAtoi(value, &bytes))
      tuning.most_request_bytes = bytes;
  }
  return tuning;
}

std::string ReadMetricsPath(const ServerSettings& settings) {
  if (settings.monitoring_file.empty()) return settings.metrics_path;
  wire::MonitoringConfig config;
  ReadMessageFile(settings.monitoring_file, config);
  const std::string& path = config.prometheus_config().path();
  return !config.prometheus_config().enable() ? "" : path.empty() ? "/monitoring/prometheus/metrics" : path;
}

ModelSetOptions ReadModelSetOptions(const ServerSettings& settings, const Access& access) {
  using Seconds = ModelSetOptions::Seconds;
  ModelSetOptions options{.queue = {settings.most_queued_requests,
                                    std::max<size_t>(settings.most_request_bytes, QueueLimits().bytes)},
                          .folder_period = Seconds(settings.folder_period),
                          .config_period = Seconds(settings.models_file_period),
                          .config_path = settings.models_file,
                          .most_retries = settings.most_retries,
                          .retry_period = Seconds(settings.retry_period),
                          .allows_labels_for_unavailable = settings.allows_labels_for_unavailable,
                          .needs_versions = settings.needs_versions};
  LoadOptions& load = options.load;
  settings.platform_file.empty() ? ReadLoadFlags(settings, load) : ReadPlatform(settings.platform_file, load);
  SessionConfig& config = load.servable.config;
  if (!settings.precision.empty()) config.rewrites.precision = ParsePrecision(settings.precision);
  // A negative count would run every request on the threads that read the network.
  config.inter_op_threads = std::max(config.inter_op_threads, 0);
  if (settings.read_samples) {
    load.servable.read_samples = [read = settings.read_samples](const ServedSignature& signature) {
      return read(signature.interface.inputs);
    };
  }
  load.servable.checks_methods = settings.checks_methods;
  // A folder that is missing is a fault of the flags, and not of some version.
  const FileAccess checked(settings.allowed_folders);
  load.allowed_folders = settings.allowed_folders;
  load.tls = access.tls;
  return options;
}

std::vector<ModelConfig> ReadFirstModels(const ServerSettings& settings) {
  if (!settings.models_file.empty())
    return ReadModelConfigs(settings.models_file).value_or(std::vector<ModelConfig>());
  Require(!settings.model_path.empty(),
          "there is nothing to serve; give --model_base_path or --model_config_file");
  wire::ModelServerConfig config;
  wire::ModelConfig& model = *config.mutable_model_config_list()->add_config();
  model.set_name(settings.model_name);
  model.set_base_path(settings.model_path);
  return ModelsFromProto(config).value();
}

}  // namespace runnel::serving
