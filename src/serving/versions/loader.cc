#include "serving/versions/loader.h"

#include "base/files.h"
#include "base/paths.h"
#include "cluster/server/granted_folders.h"
#include "formats/model_folder.h"
#include "serving/model/warm_up.h"
#include "tensor/precision.h"

namespace runnel::serving {
namespace {

ServableOptions OptionsForVersion(const LoadOptions& options, const ModelConfig& config,
                                  const std::string& folder) {
  ServableOptions own = options.servable;
  std::vector<std::string> folders = options.allowed_folders;
  folders.push_back(folder);
  own.config.files = GrantFolders(NamedFolders(std::move(folders)), {options.tls});
  if (!config.precision.empty()) own.config.rewrites.precision = ParsePrecision(config.precision);
  if (own.config.rewrites.precision == Precision::kInt8 && !own.read_samples)
    own.read_samples = [folder](const ServedSignature& signature) {
      return ReadWarmUpSamples(signature, folder);
    };
  if (own.batching && options.batches_by_model) {
    const std::string path = JoinPath(folder, "batching_params.pbtxt");
    own.batching = FileExists(path) ? std::optional(ReadBatching(path)) : std::nullopt;
  }
  if (own.batching && config.threads > 0) {
    int64_t& places = own.batching->most_running_batches;
    places = places > 0 ? std::min<int64_t>(places, config.threads) : config.threads;
  }
  return own;
}

// A version may drop a signature, but not break one.
void CheckSuccessor(const Servable& servable, const Servable& predecessor) {
  for (const auto& [name, old] : predecessor.signatures().by_name) {
    const ServedSignature* const signature = servable.signatures().Find(name);
    if (signature != nullptr && old.problem.ok() && !signature->problem.ok())
      throw Error(WithPrefix(signature->problem, Cat("signature '", name, "'")));
  }
}

}  // namespace

std::shared_ptr<Servable> LoadVersion(const LoadOptions& options, const ModelConfig& config,
                                      std::shared_ptr<ModelTraffic> traffic, int64_t version,
                                      const std::string& folder, const Servable* predecessor) {
  const BackgroundScope loading;
  const Clock::time_point start = Clock::now();
  // Or a folder of versions that was put there by mistake would pass for one.
  if (SavedModelFileIn(folder).empty())
    throw NotFound("'", folder, "' holds no saved_model.pb; export or copy a SavedModel there");
  auto servable = std::make_shared<Servable>(std::move(traffic), version, folder,
                                             OptionsForVersion(options, config, folder));
  if (predecessor != nullptr) CheckSuccessor(*servable, *predecessor);
  const Clock::time_point loaded = Clock::now();
  servable->statistics().load_time = loaded - start;
  if (!options.warms_up) return servable;

  const std::vector<Invocation> requests = ReadWarmUpRequests(*servable, folder);
  for (size_t index = 0; index < requests.size(); ++index) {
    for (int round = 0; round < options.warm_up_rounds; ++round)
      InContext([&] { servable->Run(requests[index]); }, "warm-up request ", index);
  }
  if (requests.empty()) WarmUpWithZeros(*servable, predecessor);
  servable->statistics().warm_up.Add(Clock::now() - loaded);
  return servable;
}

}  // namespace runnel::serving
