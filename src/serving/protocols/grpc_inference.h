#pragma once

#include <algorithm>
#include <memory>

#include "cluster/rpc/service.h"
#include "serving/protocols/host.h"

namespace runnel::serving {

// A request that came by gRPC.
template <class Request>
class GrpcInference : public Inference {
 public:
  explicit GrpcInference(Call call) : call_(std::move(call)) {
    bytes = call_->request.Length();
    DecodeMessage(call_->request, request_);
    call_->request.Clear();
    caller = &call_->cancellation;
    const auto left = call_->deadline - std::chrono::system_clock::now();
    if (left < std::chrono::years(1)) deadline = Clock::now() + left;
  }

  void Send() final { call_->Reply(reply_); }
  void Fail(const Status& status) final { call_->Fail(status); }

 protected:
  void NoteDecodedSize(const Host& host, double decoded) {
    bytes = std::max(bytes, CheckDecodedSize(decoded, host.most_request_bytes));
  }

  Request request_;
  grpc::ByteBuffer reply_;

 private:
  const Call call_;
};

// `Kind` is made from the host, the call and `arguments`.
template <class Kind, class... Arguments>
RpcServer::Handler InferenceHandler(Host& host, Arguments... arguments) {
  return [&host, arguments...](const Call& call) {
    if (host.is_stopping) throw Unavailable("the server is stopping");
    host.dispatcher.Serve(host.models, std::make_unique<Kind>(host, call, arguments...));
  };
}

}  // namespace runnel::serving
