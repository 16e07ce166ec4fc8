#pragma once

#include <optional>
#include <string>

#include "cluster/transport/access.h"
#include "proto/config.pb.h"
#include "runnel/tls.h"

namespace runnel::v1 {

inline constexpr char kLocalCluster[] = "localhost=127.0.0.1:2222";

proto::ConfigProto ParseConfig(const std::optional<std::string>& config);
Access ReadAccess(const TlsFiles& tls);

}  // namespace runnel::v1
