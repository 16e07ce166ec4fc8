#pragma once

#include "cluster/rpc/rpc_server.h"

namespace runnel {

// grpc.health.v1.Health, for the server as a whole and for each service that is in `methods` by now. gRPC's
// own would bring threads of its own, and would read the requests of callers whom the server refuses.
void AddHealthMethods(
    RpcServer::Methods& methods, const std::function<bool()>& is_ready = [] { return true; });

// Tells any caller of Check that the task is serving. Kubernetes probes a pod from its node, which is not a
// host of the cluster.
void AnswerHealthProbes(RpcServer& server);

}  // namespace runnel
