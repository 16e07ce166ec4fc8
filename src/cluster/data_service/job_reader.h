#pragma once

#include "cluster/transport/rpc_client.h"
#include "ops/data/service.h"

namespace runnel {

// As TensorFlow's clients do, it waits for a dispatcher that is down, until `cancellation` fires.
void CallDispatcher(const std::shared_ptr<RpcClient>& rpc, const std::string& address,
                    std::string_view method, const grpc::ByteBuffer& request, Cancellation& cancellation,
                    RpcClient::Done done);

// One pass over a job's elements, which it asks the service's workers for.
data::IteratorPtr ReadJob(std::shared_ptr<RpcClient> rpc, const data::DataService::Job& job);

}  // namespace runnel
