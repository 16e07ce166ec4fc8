#pragma once

#include <optional>
#include <string>

#include "proto/config.pb.h"
#include "runnel/tls.h"
#include "transport/access.h"

namespace runnel::v1 {

inline constexpr char kLocalCluster[] = "localhost=127.0.0.1:2222";

proto::ConfigProto ParseConfig(const std::optional<std::string>& config);
Access ReadAccess(const TlsFiles& tls);

}  // namespace runnel::v1
