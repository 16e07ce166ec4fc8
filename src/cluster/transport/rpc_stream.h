#pragma once

#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/byte_buffer.h>

#include <functional>
#include <memory>
#include <mutex>

#include "base/error.h"

namespace runnel {

// Either end of a gRPC call that carries messages both ways. Callbacks run on the event loop. Thread-safe,
// and it must be owned by a shared_ptr.
class RpcStream : public std::enable_shared_from_this<RpcStream> {
 public:
  using OnMessage = std::function<void(grpc::ByteBuffer& message)>;
  using OnEnd = std::function<void(const Status& reason)>;

  // What the client and the server do differently.
  struct Call {
    grpc::internal::AsyncReaderInterface<grpc::ByteBuffer>* reader;
    grpc::internal::AsyncWriterInterface<grpc::ByteBuffer>* writer;
    std::function<void()> cancel;
    // Runs once no more can be read.
    std::function<void(OnEnd on_end)> finish;
    // Only a client has it.
    std::function<std::string()> peer = nullptr;
  };

  explicit RpcStream(Call call) : call_(std::make_shared<Call>(std::move(call))) {}

  // Call it once. The next message is read when `on_message` returns, and `on_end` comes last.
  void Read(OnMessage on_message, OnEnd on_end);
  // One at a time. If the stream ends first, `written` is dropped.
  void Write(const grpc::ByteBuffer& message, std::function<void()> written);
  void Cancel();
  // As gRPC spells it, once a message has come. Empty if it is not known.
  std::string peer();

 private:
  void ReadNext();

  std::mutex mutex_;
  // Null after the end, so that the stream does not keep a server from stopping.
  std::shared_ptr<const Call> call_;
  grpc::ByteBuffer message_;
  OnMessage on_message_;
  OnEnd on_end_;
};

}  // namespace runnel
