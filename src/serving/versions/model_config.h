#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ops/batching/batcher.h"
#include "proto/serving_config.pb.h"

namespace runnel::serving {

// Which versions of a model to serve, and how.
struct ModelConfig {
  bool operator==(const ModelConfig&) const = default;

  std::string name;
  std::string base_path;
  // Of the versions that count, the highest that load.
  size_t most_versions = 1;
  // If there are any, only these count.
  std::set<int64_t> specific_versions;
  std::map<std::string, int64_t> labels;
  // Empty for the server's.
  std::string precision;
  // Zero for no limit of its own.
  int threads = 0;
};

// These throw INVALID_ARGUMENT. A configuration with no list at all, as an empty file has, gives nothing.
std::optional<std::vector<ModelConfig>> ModelsFromProto(const wire::ModelServerConfig& message);
BatchOptions BatchingFromProto(const wire::BatchingParameters& message);

// The same for files, which errors name.
std::optional<std::vector<ModelConfig>> ReadModelConfigs(const std::string& path);
BatchOptions ReadBatching(const std::string& path);

}  // namespace runnel::serving
