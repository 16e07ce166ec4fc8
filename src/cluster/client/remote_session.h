#pragma once

#include <atomic>
#include <mutex>

#include "cluster/client/connection.h"
#include "session/session.h"

namespace runnel {

// A session on a master, Runnel's or stock's.
class RemoteSession : public ClientSession {
 public:
  RemoteSession(const std::string& target, const GraphSpec& graph, const proto::ConfigProto& config,
                Access access);
  ~RemoteSession() override;

  void Extend(GraphSpec more) override;
  std::vector<Tensor> Run(const StepRequest& request, std::vector<Tensor> feeds,
                          const proto::RunOptions& options, proto::RunMetadata* metadata) override;
  std::string BeginPartialRun(const StepRequest& whole) override;
  std::vector<Tensor> RunPart(const std::string& handle, const StepRequest& part,
                              std::vector<Tensor> feeds) override;
  std::vector<proto::DeviceAttributes> ListDevices() override;
  void Close() final;

 private:
  grpc::ByteBuffer Call(std::string_view method, const grpc::ByteBuffer& request);
  template <class Response, class Request>
  Response Ask(std::string_view method, Request& request);
  std::vector<Tensor> RunStep(proto::RunStepRequest& message, const StepRequest& request,
                              const std::vector<Tensor>& feeds, proto::RunMetadata* metadata);

  const std::string address_;
  Connection connection_;
  std::string handle_;
  std::atomic<bool> is_closed_ = false;
  std::mutex extending_;
  int64_t graph_version_ = 0;
};

// Frees the resources in `containers` on all the tasks of a master's cluster.
void ResetCluster(const std::string& target, const std::vector<std::string>& containers, Access access);

}  // namespace runnel
