#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cluster/transport/access.h"
#include "serving/model/servable.h"
#include "serving/versions/model_config.h"

namespace runnel::serving {

// How every model is loaded.
struct LoadOptions {
  ServableOptions servable;
  // Whether a version's batching_params.pbtxt takes the place of `servable.batching`. With no such file, the
  // version is then not batched.
  bool batches_by_model = false;
  bool warms_up = true;
  int warm_up_rounds = 1;
  // Besides each version's own.
  std::vector<std::string> allowed_folders;
  // Its files are kept from models.
  std::optional<TlsIdentity> tls;
};

// A version that is ready for requests. `predecessor` may be null.
std::shared_ptr<Servable> LoadVersion(const LoadOptions& options, const ModelConfig& config,
                                      std::shared_ptr<ModelTraffic> traffic, int64_t version,
                                      const std::string& folder, const Servable* predecessor);

}  // namespace runnel::serving
