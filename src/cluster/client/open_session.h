#pragma once

#include "cluster/transport/access.h"
#include "session/session.h"

namespace runnel {

// With no `target` the session is in this process.
std::unique_ptr<ClientSession> OpenSession(const std::string& target, GraphSpec graph,
                                           const proto::ConfigProto& config, Access access = {});

}  // namespace runnel
