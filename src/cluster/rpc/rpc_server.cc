#include "cluster/rpc/rpc_server.h"

#include <absl/strings/numbers.h>
#include <grpc/support/log.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <optional>
#include <thread>

#include "base/hash.h"
#include "base/log.h"
#include "cluster/transport/rpc_message.h"
#include "cluster/transport/rpc_status.h"

namespace runnel {
namespace {

// How many calls gRPC may hand over before the loop has looked at any.
constexpr int kAcceptBacklog = 64;
// How long a stopping server waits for its last answers to be read.
constexpr std::chrono::seconds kShutdownGrace(1);
// Until no call has come for this long, it goes on refusing them itself.
constexpr std::chrono::milliseconds kQuietBeforeShutdown(5);
// Besides two for each task of the cluster, which may all be waiting for their names to be looked up.
constexpr size_t kMostStrangers = 64;
constexpr std::chrono::seconds kRefusalLogInterval(1);

Status ShuttingDown() { return absl::UnavailableError("the task is shutting down"); }

// gRPC reports bad credentials only for a port of its own, so they are tried on one that serves nothing.
void CheckCredentials(const Access& access) {
  // Without one, gRPC would leave requests of its own on the queue, which outlives the server.
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.RegisterAsyncGenericService(&service);
  builder.AddListeningPort(Cat("unix-abstract:runnel-", RandomId()), access.ServerCredentials());
  const EventLoop loop(builder.AddCompletionQueue());
  // gRPC would describe a failure in a page of its own internals.
  gpr_set_log_function([](gpr_log_func_args*) {});
  if (const std::unique_ptr<grpc::Server> server = builder.BuildAndStart()) return server->Shutdown();
  throw InvalidArgument("cannot use the TLS files; check that the key is the certificate's");
}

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

RpcServer::RpcServer(const std::string& address, Access access, int64_t most_open_calls,
                     const RpcTuning& tuning)
    : gate_(std::make_shared<Gate>(std::move(access))),
      callers_(kMostStrangers + 2 * gate_->access().known_addresses.size()),
      listener_(address.empty() ? nullptr : std::make_unique<TcpListener>(address)),
      most_open_calls_(most_open_calls),
      service_(std::make_unique<grpc::AsyncGenericService>()) {
  const Status credentials =
      gate_->access().tls ? Capture([&] { CheckCredentials(gate_->access()); }) : Status();
  // Once each, since a stranger may fail any number of handshakes.
  gpr_set_log_function([](gpr_log_func_args* line) { LogWarningOnce(Cat("gRPC: ", line->message)); });
  ThrowIfError(credentials);
  grpc::ServerBuilder builder;
  acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      gate_->access().ServerCredentials());
  builder.SetMaxReceiveMessageSize(tuning.most_request_bytes);
  // gRPC's pings would hang up on a client that is only paused. TCP's find the ones that have vanished.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (tuning.most_buffered_bytes > 0)
    builder.SetResourceQuota(grpc::ResourceQuota().Resize(tuning.most_buffered_bytes));
  for (const auto& [name, value] : tuning.arguments) {
    int number = 0;
    absl::SimpleAtoi(value, &number) ? builder.AddChannelArgument(name, number)
                                     : builder.AddChannelArgument(name, value);
  }
  if (!tuning.socket_path.empty())
    builder.AddListeningPort("unix:" + tuning.socket_path, gate_->access().ServerCredentials());
  builder.RegisterAsyncGenericService(service_.get());
  loop_ = std::make_unique<EventLoop>(builder.AddCompletionQueue(), tuning.least_threads);
  server_ = builder.BuildAndStart();
  if (server_ != nullptr) return;
  if (tuning.socket_path.empty()) throw Internal("gRPC cannot start a server");
  throw Unavailable("cannot listen on '", tuning.socket_path,
                    "'; check that its folder exists and is writable");
}

RpcServer::~RpcServer() { Stop(); }

void RpcServer::AnswerStrangers(std::string method, const grpc::ByteBuffer& reply) {
  replies_to_strangers_[std::move(method)] = reply;
}

void RpcServer::Serve(Methods methods, StreamMethods stream_methods, Methods sequences) {
  sequences_ = std::move(sequences);
  stream_methods_ = std::move(stream_methods);
  methods_ = std::move(methods);
  for (int i = 0; i < kAcceptBacklog; ++i) Accept();
  if (listener_ == nullptr) return;
  listener_->Start([this](AcceptedConnection connection) { TakeConnection(std::move(connection)); },
                   [this] { return socket_tokens_->IsAnyOutstanding(); });
}

// A refused connection goes to gRPC too, so that its calls can be told the reason.
void RpcServer::TakeConnection(AcceptedConnection connection) {
  const bool has_certificate = gate_->access().tls && !gate_->access().ranges;
  const std::optional<Status> verdict = has_certificate ? Status() : gate_->Judge(connection);
  if (socket_tokens_->Redeem(connection.socket, verdict && verdict->ok())) return;
  if (!callers_.Add(std::make_shared<Caller>(connection, verdict))) return;
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
  parameters.fd = connection.socket.Release();
  acceptor_->HandleNewConnection(&parameters);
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
    Admit(exchange);
  };
  auto& queue = static_cast<grpc::ServerCompletionQueue&>(loop_->queue());
  service_->RequestCall(&*exchange->context, &*exchange->stream, &queue, &queue, EventLoop::Tag(started));
}

void RpcServer::Admit(const std::shared_ptr<Exchange>& exchange) {
  const std::string origin = exchange->context->peer();
  if (origin.starts_with("unix:")) return Route(exchange);
  const std::optional<SocketAddress> peer = SocketAddress::FromGrpcPeer(origin);
  const std::shared_ptr<Caller> caller = peer ? callers_.Find(*peer) : nullptr;
  if (caller == nullptr) return Refuse(exchange, absl::UnavailableError("the connection was lost"));
  exchange->call->caller = caller;
  if (caller->is_admitted()) return Route(exchange);

  const std::string& method = exchange->context->method();
  if (const auto reply = replies_to_strangers_.find(method); reply != replies_to_strangers_.end()) {
    if (Park(exchange)) exchange->call->Reply(reply->second);
    return;
  }
  const auto conclude = [this, exchange, caller](const Status& verdict) {
    if (verdict.ok()) {
      caller->Admit();
      return Route(exchange);
    }
    std::unique_lock lock(mutex_);
    const auto now = std::chrono::steady_clock::now();
    const bool logs = now >= next_refusal_log_ && !stopped_;
    if (logs) next_refusal_log_ = now + kRefusalLogInterval;
    lock.unlock();
    if (logs) LogWarningOnce(ToStd(verdict.message()));
    Refuse(exchange, verdict);
  };
  if (!caller->refusal().ok()) return conclude(caller->refusal());
  const bool is_client = method.starts_with(kMasterService) || method.starts_with(kStatusService);
  gate_->JudgeByName(caller->peer().ip, !is_client, conclude);
}

void RpcServer::Refuse(const std::shared_ptr<Exchange>& exchange, const Status& reason) {
  if (Park(exchange)) exchange->call->Fail(reason);
}

void RpcServer::Route(const std::shared_ptr<Exchange>& exchange) {
  if (open_count_ > most_open_calls_) {
    return Refuse(exchange, ResourceExhausted("this task has ", most_open_calls_,
                                              " calls open already; make fewer at once")
                                .status());
  }
  if (const auto found = stream_methods_.find(exchange->context->method()); found != stream_methods_.end())
    return DispatchStream(exchange, found->second);
  if (const auto found = sequences_.find(exchange->context->method()); found != sequences_.end())
    return ReadNextOfSequence(exchange, found->second);
  exchange->stream->Read(&exchange->call->request,
                         EventLoop::Tag([this, exchange](bool) { Dispatch(exchange); }));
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
  one->caller = whole->caller;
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
  gate_->Stop();
  for (const auto& call : calls) call->Fail(ShuttingDown());
  for (const auto& call : calls) call->cancellation.Cancel(ShuttingDown());
  // gRPC would answer CANCELLED to the calls that it still holds, and TensorFlow does not recover from that.
  const auto limit = std::chrono::steady_clock::now() + kShutdownGrace;
  const auto& refused = answers_[static_cast<int>(Code::kUnavailable)];
  for (int64_t seen = -1; (seen != refused || open_count_ > 0) && std::chrono::steady_clock::now() < limit;) {
    seen = refused;
    std::this_thread::sleep_for(kQuietBeforeShutdown);
  }
  if (listener_ != nullptr) listener_->Stop();
  // A call that comes even later then finds its connection lost, which is UNAVAILABLE too.
  callers_.DisconnectAll();
  server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  lock.lock();
  idle_.wait(lock, [&] { return exchanges_ == 0; });
}

}  // namespace runnel
