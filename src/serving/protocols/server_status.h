#pragma once

#include <string>

#include "cluster/transport/access.h"
#include "proto/serving_config.pb.h"

namespace runnel::serving {

inline constexpr char kDescribeModelsMethod[] = "/runnel.StatusService/DescribeModels";

// Asks the model server at "grpc://HOST:PORT" about its models.
wire::ServerStatus AskForModels(const std::string& target, Access access);

}  // namespace runnel::serving
