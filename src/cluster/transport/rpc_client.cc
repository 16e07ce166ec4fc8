#include "cluster/transport/rpc_client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <climits>
#include <unordered_set>

#include "base/own_thread.h"
#include "cluster/transport/rpc_status.h"

namespace runnel {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kProbesPerTimeout = 8;

Status ShuttingDown() { return absl::UnavailableError("this task is shutting down"); }

}  // namespace

struct RpcClient::PendingCall {
  Done done;
  Cancellation* cancellation = nullptr;
  Cancellation::Token token = Cancellation::kAlreadyCancelled;
  Clock::time_point start = Clock::now();
  // Why this side ended the call, if it did. Guarded by the client's lock.
  Status verdict;

  std::shared_ptr<grpc::Channel> channel;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
  std::function<bool()> is_waiting;
  grpc::ByteBuffer reply;
  grpc::Status status;
};

struct RpcClient::Peer {
  std::shared_ptr<grpc::Channel> channel;
  std::unordered_set<PendingCall*> calls;
  bool probing = false;
};

RpcClient::RpcClient(EventLoop& loop, std::chrono::milliseconds peer_timeout, Access access)
    : loop_(loop),
      peer_timeout_(peer_timeout),
      access_(std::move(access)),
      watcher_(StartThread("runnel-watcher", [this] { WatchPeers(); })) {}

RpcClient::~RpcClient() { Stop(); }

void RpcClient::Call(const std::string& address, const std::string& method, const grpc::ByteBuffer& request,
                     Cancellation* cancellation, Done done) {
  const auto call = std::make_shared<PendingCall>();
  call->done = std::move(done);
  if (cancellation != nullptr) {
    call->cancellation = cancellation;
    call->token = cancellation->Subscribe([call](const Status&) { call->context.TryCancel(); });
    if (call->token == Cancellation::kAlreadyCancelled)
      return call->done(cancellation->reason(), call->reply);
  }
  Start(address, method, request, call);
}

void RpcClient::OpenStream(const std::string& address, const std::string& method,
                           std::function<bool()> is_waiting,
                           std::function<void(const std::shared_ptr<RpcStream>& stream)> started) {
  const auto call = std::make_shared<PendingCall>();
  call->is_waiting = std::move(is_waiting);
  Peer* peer = nullptr;
  if (!Capture([&] { peer = Enlist(address, *call); }).ok()) return started(nullptr);
  call->stream = grpc::GenericStub(call->channel).PrepareCall(&call->context, method, &loop_.queue());
  const auto finish = [this, peer, call](const RpcStream::OnEnd& on_end) {
    call->done = [on_end](const Status& status, grpc::ByteBuffer&) {
      const bool says_why = status.code() == Code::kUnavailable || status.code() == Code::kUnimplemented;
      on_end(absl::UnavailableError(says_why ? status.message() : "the connection was lost"));
    };
    call->stream->Finish(&call->status, EventLoop::Tag([this, peer, call](bool) { Finish(*peer, call); }));
  };
  const auto stream = std::make_shared<RpcStream>(
      RpcStream::Call{call->stream.get(), call->stream.get(), [call] { call->context.TryCancel(); }, finish,
                      [call] { return call->context.peer(); }});
  call->stream->StartCall(EventLoop::Tag([stream, started = std::move(started)](bool) { started(stream); }));
}

std::shared_ptr<grpc::Channel> RpcClient::Connect(const std::string& address) const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A task keeps a client's sessions for as long as its connection lasts.
  arguments.SetInt(GRPC_ARG_CLIENT_IDLE_TIMEOUT_MS, INT_MAX);
  // Otherwise a new channel would inherit the back-off of the one that it replaces.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // The certificate must be for the name, even where the target is an address that it stands for.
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, address);
  if (access_.tls) arguments.SetSslTargetNameOverride(HostOf(address));
  return grpc::CreateCustomChannel(access_.TargetFor(address), access_.ChannelCredentials(), arguments);
}

RpcClient::Peer* RpcClient::Enlist(const std::string& address, PendingCall& call) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<grpc::Channel> fresh;
  if (const auto known = peers_.find(address);
      !stopped_ && (known == peers_.end() || known->second->channel == nullptr)) {
    // It may look a name up.
    lock.unlock();
    fresh = Connect(address);
    lock.lock();
  }
  if (stopped_) throw Error(ShuttingDown());
  std::unique_ptr<Peer>& entry = peers_[address];
  if (entry == nullptr) entry = std::make_unique<Peer>();
  Peer* const peer = entry.get();
  if (peer->channel == nullptr) peer->channel = std::move(fresh);
  call.channel = peer->channel;
  peer->calls.insert(&call);
  ++calls_in_progress_;
  return peer;
}

void RpcClient::Start(const std::string& address, const std::string& method, const grpc::ByteBuffer& request,
                      const std::shared_ptr<PendingCall>& call) {
  Peer* peer = nullptr;
  if (const Status refusal = Capture([&] { peer = Enlist(address, *call); }); !refusal.ok()) {
    if (call->cancellation != nullptr) call->cancellation->Unsubscribe(call->token);
    return call->done(refusal, call->reply);
  }
  call->reader =
      grpc::GenericStub(call->channel).PrepareUnaryCall(&call->context, method, request, &loop_.queue());
  call->reader->StartCall();
  call->reader->Finish(&call->reply, &call->status,
                       EventLoop::Tag([this, peer, call](bool) { Finish(*peer, call); }));
}

void RpcClient::Finish(Peer& peer, const std::shared_ptr<PendingCall>& call) {
  Status status = FromGrpcStatus(call->status);
  std::unique_lock lock(mutex_);
  peer.calls.erase(call.get());
  if (!status.ok() && !call->verdict.ok()) status = call->verdict;
  // A stopping server's gRPC says just this of the calls that it had not yet handed over.
  const bool was_wanted = call->cancellation == nullptr || !call->cancellation->cancelled();
  if (was_wanted && status.code() == Code::kCancelled && status.message() == "CANCELLED")
    status = absl::UnavailableError("it stopped before it took the call");
  // The next call connects afresh, and so finds a restarted peer at once. A connection that only brought news
  // of another task's failure stays, since the peer keeps this client's sessions by it.
  if (status.code() == Code::kUnavailable && peer.channel == call->channel &&
      (!call->verdict.ok() || call->channel->GetState(false) != GRPC_CHANNEL_READY)) {
    peer.channel = nullptr;
  }
  lock.unlock();

  if (call->cancellation != nullptr) {
    call->cancellation->Unsubscribe(call->token);
    if (!status.ok() && call->cancellation->cancelled()) status = call->cancellation->reason();
  }
  std::exchange(call->done, nullptr)(std::move(status), call->reply);

  lock.lock();
  if (--calls_in_progress_ == 0 && stopped_) changed_.notify_all();
}

void RpcClient::FailCalls(Peer& peer, const Status& reason) {
  for (PendingCall* call : peer.calls) {
    call->verdict = reason;
    call->context.TryCancel();
  }
}

void RpcClient::WatchPeers() {
  const auto interval = peer_timeout_ / kProbesPerTimeout;
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, interval, [&] { return has_stopped(); })) {
    const Clock::time_point long_ago = Clock::now() - interval;
    // Peers are never erased, so the iterator survives the unlocking.
    for (const auto& [address, peer] : peers_) {
      const auto is_slow = [&](const PendingCall* call) {
        return call->start < long_ago && (!call->is_waiting || call->is_waiting());
      };
      if (peer->probing || std::none_of(peer->calls.begin(), peer->calls.end(), is_slow)) continue;
      peer->probing = true;
      lock.unlock();
      Probe(address, *peer);
      lock.lock();
    }
  }
}

void RpcClient::Probe(const std::string& address, Peer& peer) {
  const auto probe = std::make_shared<PendingCall>();
  probe->context.set_deadline(std::chrono::system_clock::now() + peer_timeout_);
  probe->done = [this, &peer](const Status& status, grpc::ByteBuffer&) {
    const std::lock_guard lock(mutex_);
    peer.probing = false;
    if (status.code() != Code::kDeadlineExceeded) return;
    const double seconds = std::chrono::duration<double>(peer_timeout_).count();
    FailCalls(peer, absl::UnavailableError(Cat("it has not answered for ", seconds, " s")));
  };
  const grpc::Slice nothing;
  Start(address, kProbeMethod, grpc::ByteBuffer(&nothing, 1), probe);
}

void RpcClient::Stop() {
  std::unique_lock lock(mutex_);
  if (stopped_.exchange(true)) return;
  for (const auto& entry : peers_) FailCalls(*entry.second, ShuttingDown());
  changed_.notify_all();
  changed_.wait(lock, [&] { return calls_in_progress_ == 0; });
  lock.unlock();
  watcher_.join();
}

}  // namespace runnel
