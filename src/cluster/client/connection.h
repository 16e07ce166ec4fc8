#pragma once

#include <future>
#include <string>

#include "cluster/transport/rpc_client.h"

namespace runnel {

// "HOST:PORT" from "grpc://HOST:PORT". Anything else is INVALID_ARGUMENT.
std::string AddressOfTarget(const std::string& target);

// Calls to tasks from outside the cluster. Thread-safe.
class Connection {
 public:
  // A task that gives no sign of life for `patience` counts as lost.
  explicit Connection(Access access, std::chrono::milliseconds patience = std::chrono::seconds(15));

  // The future throws the call's error.
  std::future<grpc::ByteBuffer> Start(const std::string& address, const std::string& method,
                                      const grpc::ByteBuffer& request,
                                      std::shared_ptr<Cancellation> cancellation = nullptr);

 private:
  EventLoop loop_;
  RpcClient client_;
};

}  // namespace runnel
