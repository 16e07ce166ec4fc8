#include "server/rpc_server.h"

#include <grpc/support/log.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <optional>
#include <thread>

#include "base/log.h"
#include "transport/rpc_status.h"

namespace runnel {
namespace {

// How many calls gRPC may hand over before the loop has looked at any.
constexpr int kAcceptBacklog = 64;
// A caller that vanishes without closing its connection is noticed within twice this.
constexpr int kKeepAliveMs = 60'000;
// How long a stopping server waits for its last answers to be read.
constexpr std::chrono::seconds kShutdownGrace(1);
// Until no call has come for this long, it goes on refusing them itself.
constexpr std::chrono::milliseconds kQuietBeforeShutdown(5);

Status ShuttingDown() { return absl::UnavailableError("the task is shutting down"); }

}  // namespace

// gRPC's side of a call, which lives until its last operation ends. The server outlasts them all.
struct Exchange {
  explicit Exchange(RpcServer& owner) : server(owner) {
    const std::lock_guard lock(server.mutex_);
    ++server.exchanges_;
  }
  ~Exchange() {
    stream.reset();
    context.reset();
    const std::lock_guard lock(server.mutex_);
    if (--server.exchanges_ == 0) server.idle_.notify_all();
  }

  RpcServer& server;
  std::optional<grpc::GenericServerContext> context{std::in_place};
  std::optional<grpc::GenericServerAsyncReaderWriter> stream{&*context};
  std::shared_ptr<ServerCall> call = std::make_shared<ServerCall>();
};

std::shared_ptr<Exchange> ServerCall::TakeExchange() {
  const std::lock_guard lock(mutex_);
  return std::move(exchange_);
}

void ServerCall::AnswerLocally(Status status, grpc::ByteBuffer reply) {
  std::unique_lock lock(mutex_);
  const LocalDone done = std::exchange(local_done_, nullptr);
  lock.unlock();
  if (done) done(std::move(status), reply);
}

void ServerCall::Reply(const grpc::ByteBuffer& bytes) {
  if (const auto exchange = TakeExchange()) {
    ++exchange->server.answers_[0];
    exchange->stream->WriteAndFinish(bytes, {}, grpc::Status::OK, EventLoop::Tag([exchange](bool) {}));
  } else {
    AnswerLocally({}, bytes);
  }
}

void ServerCall::Fail(const Status& status) {
  if (const auto exchange = TakeExchange()) {
    ++exchange->server.answers_.at(static_cast<int>(status.code()));
    exchange->stream->Finish(ToGrpcStatus(status), EventLoop::Tag([exchange](bool) {}));
  } else {
    AnswerLocally(status, {});
  }
}

void ServerCall::ReplyAndStayOpen(const grpc::ByteBuffer& bytes) {
  if (const auto exchange = TakeExchange())
    exchange->stream->Write(bytes, EventLoop::Tag([exchange](bool) { exchange->server.Park(exchange); }));
}

RpcServer::RpcServer(const std::string& address, Access access, int64_t most_open_calls)
    : access_(std::move(access)),
      most_open_calls_(most_open_calls),
      service_(std::make_unique<grpc::AsyncGenericService>()) {
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, access_.ServerCredentials(), &port_);
  builder.SetMaxReceiveMessageSize(INT_MAX);
  // With SO_REUSEPORT a second server on the port would start, and take half of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepAliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepAliveMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.RegisterAsyncGenericService(service_.get());
  loop_ = std::make_unique<EventLoop>(builder.AddCompletionQueue());
  // gRPC would describe a failure in a page of its own internals.
  gpr_set_log_function([](gpr_log_func_args*) {});
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) loop_.reset();
  // Once each, since a stranger may fail any number of handshakes.
  gpr_set_log_function([](gpr_log_func_args* line) { LogWarningOnce(Cat("gRPC: ", line->message)); });
  if (server_ == nullptr) {
    throw Unavailable("cannot listen on ", address,
                      "; check that the host is this machine and the port is free",
                      access_.tls ? ", and that the key is the certificate's" : "");
  }
}

RpcServer::~RpcServer() { Stop(); }

void RpcServer::Serve(Methods methods, StreamMethods stream_methods, Methods sequences) {
  sequences_ = std::move(sequences);
  stream_methods_ = std::move(stream_methods);
  methods_ = std::move(methods);
  for (int i = 0; i < kAcceptBacklog; ++i) Accept();
}

void RpcServer::Accept() {
  const auto exchange = std::make_shared<Exchange>(*this);
  EventLoop::Event* const ended = EventLoop::Tag([this, exchange](bool) {
    --open_count_;
    End(exchange->call, exchange->context->IsCancelled());
  });
  exchange->context->AsyncNotifyWhenDone(ended);
  const auto started = [this, exchange, ended](bool ok) {
    // gRPC never returns the first tag for a call that did not start.
    if (!ok) return delete ended;
    Accept();
    ++open_count_;
    if (const Status refusal = Capture([&] { Admit(*exchange); }); !refusal.ok()) {
      if (Park(exchange)) exchange->call->Fail(refusal);
      return;
    }
    if (const auto found = stream_methods_.find(exchange->context->method()); found != stream_methods_.end())
      return DispatchStream(exchange, found->second);
    if (const auto found = sequences_.find(exchange->context->method()); found != sequences_.end())
      return ReadNextOfSequence(exchange, found->second);
    exchange->stream->Read(&exchange->call->request,
                           EventLoop::Tag([this, exchange](bool) { Dispatch(exchange); }));
  };
  auto& queue = static_cast<grpc::ServerCompletionQueue&>(loop_->queue());
  service_->RequestCall(&*exchange->context, &*exchange->stream, &queue, &queue, EventLoop::Tag(started));
}

void RpcServer::Admit(const Exchange& exchange) const {
  if (access_.ranges) access_.CheckCaller(exchange.context->peer());
  if (open_count_ > most_open_calls_)
    throw ResourceExhausted("this task has ", most_open_calls_, " calls open already; make fewer at once");
}

std::map<Code, int64_t> RpcServer::CountAnswers() const {
  std::map<Code, int64_t> counts;
  for (size_t code = 0; code < answers_.size(); ++code) {
    if (code == 0 || answers_[code] > 0) counts[static_cast<Code>(code)] = answers_[code];
  }
  return counts;
}

bool RpcServer::Park(const std::shared_ptr<Exchange>& exchange) {
  const std::shared_ptr<ServerCall>& call = exchange->call;
  std::unique_lock lock(mutex_);
  // A call that was cancelled while its request was read has already ended.
  if (call->cancellation.cancelled()) return false;
  {
    const std::lock_guard call_lock(call->mutex_);
    call->exchange_ = exchange;
  }
  call->deadline = exchange->context->deadline();
  open_calls_.insert(call);
  const bool stopped = stopped_;
  lock.unlock();
  if (stopped) call->Fail(ShuttingDown());
  return !stopped;
}

void RpcServer::ReadNextOfSequence(const std::shared_ptr<Exchange>& exchange, const Handler& handler) {
  exchange->stream->Read(&exchange->call->request, EventLoop::Tag([this, exchange, &handler](bool ok) {
    ok ? DispatchOneOfSequence(exchange, handler)
       : exchange->stream->Finish(grpc::Status::OK, EventLoop::Tag([exchange](bool) {}));
  }));
}

void RpcServer::DispatchOneOfSequence(const std::shared_ptr<Exchange>& exchange, const Handler& handler) {
  if (!Park(exchange)) return;
  const std::shared_ptr<ServerCall> whole = exchange->call;
  const auto token = std::make_shared<Cancellation::Token>();
  const auto one = std::make_shared<ServerCall>(
      [this, whole, token, &handler](const Status& status, grpc::ByteBuffer& reply) {
        whole->cancellation.Unsubscribe(*token);
        if (!status.ok()) return whole->Fail(status);
        const std::shared_ptr<Exchange> open = whole->TakeExchange();
        if (open == nullptr) return;
        open->stream->Write(
            reply, EventLoop::Tag([this, open, &handler](bool) { ReadNextOfSequence(open, handler); }));
      });
  one->request.Swap(&whole->request);
  *token = whole->cancellation.Subscribe([weak = std::weak_ptr(one)](const Status& reason) {
    if (const auto call = weak.lock()) call->cancellation.Cancel(reason);
  });
  if (*token == Cancellation::kAlreadyCancelled) return;
  if (const Status status = Capture([&] { handler(one); }); !status.ok()) one->Fail(status);
}

void RpcServer::Dispatch(const std::shared_ptr<Exchange>& exchange) {
  if (!Park(exchange)) return;
  const std::shared_ptr<ServerCall>& call = exchange->call;
  const Status status = Capture([&] {
    const std::string& path = exchange->context->method();
    const auto method = methods_.find(path);
    if (method == methods_.end()) {
      throw Unimplemented("Runnel does not serve ", path, "; use stock TensorFlow for this task");
    }
    Require(call->request.Valid(), "the call to ", path, " has no request");
    method->second(call);
  });
  if (!status.ok()) call->Fail(status);
}

void RpcServer::DispatchStream(const std::shared_ptr<Exchange>& exchange, const StreamHandler& handler) {
  const auto cancel = [exchange] { exchange->context->TryCancel(); };
  const auto finish = [cancel](const RpcStream::OnEnd& on_end) {
    cancel();
    on_end(absl::UnavailableError("the connection was lost"));
  };
  const auto stream =
      std::make_shared<RpcStream>(RpcStream::Call{&*exchange->stream, &*exchange->stream, cancel, finish});
  const std::shared_ptr<ServerCall>& call = exchange->call;
  const auto stop = [weak = std::weak_ptr(stream)](const Status&) {
    if (const auto open = weak.lock()) open->Cancel();
  };
  std::unique_lock lock(mutex_);
  const bool is_over = stopped_ || call->cancellation.Subscribe(stop) == Cancellation::kAlreadyCancelled;
  if (!is_over) open_calls_.insert(call);
  lock.unlock();
  is_over ? cancel() : handler(stream);
}

void RpcServer::End(const std::shared_ptr<ServerCall>& call, bool cancelled) {
  if (cancelled)
    call->cancellation.Cancel(absl::CancelledError("the caller cancelled the request, or timed out"));
  std::unique_lock lock(mutex_);
  open_calls_.erase(call);
  lock.unlock();
  call->TakeExchange();
}

void RpcServer::Stop() {
  std::unique_lock lock(mutex_);
  if (std::exchange(stopped_, true)) return;
  const auto calls = open_calls_;
  lock.unlock();
  for (const auto& call : calls) call->Fail(ShuttingDown());
  for (const auto& call : calls) call->cancellation.Cancel(ShuttingDown());
  // gRPC would answer CANCELLED to the calls that it still holds, and TensorFlow does not recover from that.
  const auto limit = std::chrono::steady_clock::now() + kShutdownGrace;
  const auto& refused = answers_[static_cast<int>(Code::kUnavailable)];
  for (int64_t seen = -1; seen != refused && std::chrono::steady_clock::now() < limit;) {
    seen = refused;
    std::this_thread::sleep_for(kQuietBeforeShutdown);
  }
  server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  lock.lock();
  idle_.wait(lock, [&] { return exchanges_ == 0; });
}

}  // namespace runnel
