#pragma once

// Reads the files that a server's settings name. Errors name the file or the flag.

#include "cluster/rpc/rpc_server.h"
#include "serving/settings.h"
#include "serving/versions/model_set.h"

namespace runnel::serving {

// What the requests of one protocol may take while they arrive.
size_t MostArrivingBytes(const ServerSettings& settings);

Access ReadServerAccess(const ServerSettings& settings);
RpcTuning ReadRpcTuning(const ServerSettings& settings);
std::string ReadMetricsPath(const ServerSettings& settings);
ModelSetOptions ReadModelSetOptions(const ServerSettings& settings, const Access& access);
std::vector<ModelConfig> ReadFirstModels(const ServerSettings& settings);

}  // namespace runnel::serving
