#include "cluster/client/connection.h"

#include <grpcpp/completion_queue.h>

#include "cluster/transport/cluster.h"

namespace runnel {

std::string AddressOfTarget(const std::string& target) {
  constexpr std::string_view kScheme = "grpc://";
  Require(target.starts_with(kScheme) && IsAddress(target.substr(kScheme.size())), "'", target,
          "' is not a target; write grpc://HOST:PORT");
  return target.substr(kScheme.size());
}

Connection::Connection(Access access, std::chrono::milliseconds patience)
    : loop_(std::make_unique<grpc::CompletionQueue>()), client_(loop_, patience, std::move(access)) {}

std::future<grpc::ByteBuffer> Connection::Start(const std::string& address, const std::string& method,
                                                const grpc::ByteBuffer& request,
                                                std::shared_ptr<Cancellation> cancellation) {
  const auto reply = std::make_shared<std::promise<grpc::ByteBuffer>>();
  std::future<grpc::ByteBuffer> future = reply->get_future();
  Cancellation* const stop = cancellation.get();
  client_.Call(address, method, request, stop,
               [reply, kept = std::move(cancellation)](const Status& status, grpc::ByteBuffer& bytes) {
                 status.ok() ? reply->set_value(bytes)
                             : reply->set_exception(std::make_exception_ptr(Error(status)));
               });
  return future;
}

}  // namespace runnel
