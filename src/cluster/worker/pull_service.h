#pragma once

#include <memory>

#include "cluster/rpc/service.h"
#include "cluster/worker/step_table.h"

namespace runnel {

// The calls by which other tasks pull a step's tensors from this one. It must be owned by a shared_ptr.
class PullService : public std::enable_shared_from_this<PullService> {
 public:
  struct Host {
    std::string task;
    uint64_t incarnation;
    int64_t devices;
    int32_t recv_buf_max_chunk;
    std::shared_ptr<StepTable> steps;
    std::shared_ptr<Peers> peers;
  };

  explicit PullService(Host host) : host_(std::move(host)) {}

  void AddMethods(RpcServer::Methods& methods);

 private:
  void RecvTensor(const Call& call);
  void RecvBuf(const Call& call);
  void MarkRecvFinished(const Call& call);

  void CheckDevice(const std::string& name) const;
  // Empty unless the request offers a channel that this task can open.
  template <class Request>
  std::optional<channel::Offer> Accept(const Request& request) const;
  // Answers with what `encode` makes of the tensor.
  void Hand(const Call& call, int64_t step_id, const std::shared_ptr<Mailbox>& mailbox,
            const std::string& key, int64_t keeper_id, std::string_view receiver,
            std::function<grpc::ByteBuffer(Tensor value)> encode);

  const Host host_;
};

}  // namespace runnel
