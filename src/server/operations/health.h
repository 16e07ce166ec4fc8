#pragma once

#include "server/rpc_server.h"

namespace runnel {

// grpc.health.v1.Health, for the server as a whole and for each service that is in `methods` by now. gRPC's
// own would bring threads of its own, and would answer callers whom the server refuses.
void AddHealthMethods(RpcServer::Methods& methods);

}  // namespace runnel
