#include "serving/versions/model_config.h"

#include <algorithm>

#include "base/files.h"
#include "base/log.h"
#include "formats/message_file.h"
#include "tensor/precision.h"

namespace runnel::serving {
namespace {

ModelConfig ModelFromProto(const wire::ModelConfig& message) {
  Require(!message.base_path().empty(), "it has no base_path");
  Require(message.model_type() != wire::ModelConfig::OTHER &&
              (message.model_platform().empty() || message.model_platform() == "tensorflow"),
          "its model_platform must be 'tensorflow'");
  Require(message.threads() >= 0, "its threads must not be negative");
  if (!message.precision().empty()) ParsePrecision(message.precision());
  if (message.has_logging_config()) LogWarningOnce("logging_config has no effect: requests are not recorded");
  ModelConfig config{.name = message.name(),
                     .base_path = AbsolutePath(message.base_path()),
                     .precision = message.precision(),
                     .threads = message.threads()};
  const wire::ModelConfig::VersionPolicy& policy = message.model_version_policy();
  config.most_versions =
      policy.has_all() || policy.has_specific() ? SIZE_MAX : std::max(1U, policy.latest().num_versions());
  config.specific_versions = {policy.specific().versions().begin(), policy.specific().versions().end()};
  Require(!policy.has_specific() || !config.specific_versions.empty(),
          "its policy 'specific' names no version");
  for (const wire::ModelConfig::Label& label : message.version_labels())
    config.labels[label.key()] = label.value();
  return config;
}

}  // namespace

std::optional<std::vector<ModelConfig>> ModelsFromProto(const wire::ModelServerConfig& message) {
  Require(!message.has_custom_model_config(), "custom_model_config is not supported; use model_config_list");
  if (!message.has_model_config_list()) return std::nullopt;
  std::vector<ModelConfig> models;
  std::set<std::string> names;
  for (const wire::ModelConfig& model : message.model_config_list().config()) {
    Require(!model.name().empty(), "a model has no name");
    Require(names.insert(model.name()).second, "the model '", model.name(), "' is listed twice");
    models.push_back(InContext([&] { return ModelFromProto(model); }, "the model '", model.name(), "'"));
  }
  return models;
}

BatchOptions BatchingFromProto(const wire::BatchingParameters& message) {
  BatchOptions options{
      .timeout = std::chrono::microseconds(message.batch_timeout_micros().value()),
      .most_running_batches = message.num_batch_threads().value(),
      .allowed_sizes = {message.allowed_batch_sizes().begin(), message.allowed_batch_sizes().end()},
      .pads_lengths = message.pad_variable_length_inputs(),
      .when_full = Code::kResourceExhausted};
  if (message.has_max_batch_size()) options.most_call_rows = message.max_batch_size().value();
  if (message.has_max_enqueued_batches())
    options.most_waiting_batches = message.max_enqueued_batches().value();
  const bool splits =
      message.enable_large_batch_splitting().value() && message.has_max_execution_batch_size();
  options.most_batch_rows = splits ? message.max_execution_batch_size().value() : options.most_call_rows;
  options.Check();
  return options;
}

std::optional<std::vector<ModelConfig>> ReadModelConfigs(const std::string& path) {
  wire::ModelServerConfig message;
  ReadMessageFile(path, message);
  return InContext([&] { return ModelsFromProto(message); }, path);
}

BatchOptions ReadBatching(const std::string& path) {
  wire::BatchingParameters message;
  ReadMessageFile(path, message);
  return InContext([&] { return BatchingFromProto(message); }, path);
}

}  // namespace runnel::serving
