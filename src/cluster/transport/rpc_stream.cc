#include "cluster/transport/rpc_stream.h"

#include "cluster/transport/event_loop.h"

namespace runnel {

void RpcStream::Read(OnMessage on_message, OnEnd on_end) {
  on_message_ = std::move(on_message);
  on_end_ = std::move(on_end);
  ReadNext();
}

void RpcStream::ReadNext() {
  const auto read = [self = shared_from_this()](bool ok) {
    if (ok) {
      self->on_message_(self->message_);
      self->message_.Clear();
      return self->ReadNext();
    }
    std::unique_lock lock(self->mutex_);
    const std::shared_ptr<const Call> call = std::move(self->call_);
    lock.unlock();
    self->on_message_ = nullptr;
    call->finish(std::exchange(self->on_end_, nullptr));
  };
  call_->reader->Read(&message_, EventLoop::Tag(read));
}

void RpcStream::Write(const grpc::ByteBuffer& message, std::function<void()> written) {
  const std::lock_guard lock(mutex_);
  if (call_ == nullptr) return;
  call_->writer->Write(message, EventLoop::Tag([call = call_, written = std::move(written)](bool ok) {
                         if (ok) written();
                       }));
}

std::string RpcStream::peer() {
  const std::lock_guard lock(mutex_);
  return call_ != nullptr && call_->peer ? call_->peer() : "";
}

void RpcStream::Cancel() {
  const std::lock_guard lock(mutex_);
  if (call_ != nullptr) call_->cancel();
}

}  // namespace runnel
