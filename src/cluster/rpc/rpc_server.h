#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <array>
#include <atomic>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/cancellation.h"
#include "cluster/rpc/gate/callers.h"
#include "cluster/rpc/gate/gate.h"
#include "cluster/transport/channel/socket_carrier.h"
#include "cluster/transport/event_loop.h"
#include "cluster/transport/rpc_stream.h"

namespace grpc {
class AsyncGenericService;
class Server;
namespace experimental {
class ExternalConnectionAcceptor;
}
}  // namespace grpc

namespace runnel {

struct Exchange;

// One unary call. It holds no thread while it waits, and any thread may answer it; the first answer counts.
class ServerCall {
 public:
  using LocalDone = std::function<void(Status status, grpc::ByteBuffer& reply)>;

  ServerCall() = default;
  // A call from this process, whose answer goes to `done`.
  explicit ServerCall(LocalDone done) : local_done_(std::move(done)) {}

  void Reply(const grpc::ByteBuffer& bytes);
  void Fail(const Status& status);
  // The only message of a stream that lasts until the caller or the server ends it.
  void ReplyAndStayOpen(const grpc::ByteBuffer& bytes);

  grpc::ByteBuffer request;
  // Fires when the caller gives up or vanishes, or the server stops.
  Cancellation cancellation;
  std::chrono::system_clock::time_point deadline = std::chrono::system_clock::time_point::max();
  // What it keeps in use while it lives, so that this does not count as idle.
  std::shared_ptr<const void> subject;
  // The connection that it came by, or null.
  std::shared_ptr<const Caller> caller;

 private:
  friend class RpcServer;
  std::shared_ptr<Exchange> TakeExchange();
  void AnswerLocally(Status status, grpc::ByteBuffer reply);

  std::mutex mutex_;
  std::shared_ptr<Exchange> exchange_;
  LocalDone local_done_;
};

// What a model server's flags ask of gRPC.
struct RpcTuning {
  int most_request_bytes = INT_MAX;
  // Of all requests that are still arriving. Past it gRPC drops calls. Zero is no limit.
  size_t most_buffered_bytes = 0;
  // See EventLoop. Each further thread is woken in vain by a lone call.
  int least_threads = 2;
  // Channel arguments by name. A value that reads as an integer is one.
  std::vector<std::pair<std::string, std::string>> arguments;
  // A Unix socket to listen on too. Its permissions decide who may call, and its calls have no `caller`.
  std::string socket_path;
};

// An asynchronous gRPC server of raw bytes, to which each service adds its methods.
class RpcServer {
 public:
  // Runs on the event loop, so it must be brief. What it throws fails the call.
  using Handler = std::function<void(const std::shared_ptr<ServerCall>& call)>;
  // By path, such as "/tensorflow.WorkerService/RunGraph".
  using Methods = std::map<std::string, Handler, std::less<>>;

  // It must read the stream.
  using StreamHandler = std::function<void(std::shared_ptr<RpcStream> stream)>;
  using StreamMethods = std::map<std::string, StreamHandler, std::less<>>;

  static constexpr int64_t kMostOpenCalls = 100'000;

  // Binds "HOST:PORT" as TcpListener does, or throws. With no address there is no port.
  explicit RpcServer(const std::string& address, Access access = {}, int64_t most_open_calls = kMostOpenCalls,
                     const RpcTuning& tuning = {});
  ~RpcServer();

  int64_t CountOpenCalls() const { return open_count_; }
  // How many calls have ended with each code.
  std::map<Code, int64_t> CountAnswers() const;
  int port() const { return listener_ != nullptr ? listener_->port() : 0; }
  const std::shared_ptr<const Gate>& gate() const { return gate_; }
  const std::shared_ptr<SocketTokens>& socket_tokens() const { return socket_tokens_; }
  EventLoop& loop() const { return *loop_; }

  // Before Serve. A caller that is not admitted gets this reply from `method`, with its request unread.
  void AnswerStrangers(std::string method, const grpc::ByteBuffer& reply);
  // Starts to answer. Any other method is UNIMPLEMENTED. A sequence is a stream whose messages are handled as
  // calls, one at a time. The first that fails ends it.
  void Serve(Methods methods, StreamMethods stream_methods, Methods sequences = {});
  // Answers the open calls with UNAVAILABLE and closes the port.
  void Stop();

 private:
  friend struct Exchange;
  friend class ServerCall;

  void TakeConnection(AcceptedConnection connection);
  void Accept();
  // Both come before any of the request is read.
  void Admit(const std::shared_ptr<Exchange>& exchange);
  void Refuse(const std::shared_ptr<Exchange>& exchange, const Status& reason);
  void Route(const std::shared_ptr<Exchange>& exchange);
  void Dispatch(const std::shared_ptr<Exchange>& exchange);
  void DispatchStream(const std::shared_ptr<Exchange>& exchange, const StreamHandler& handler);
  void ReadNextOfSequence(const std::shared_ptr<Exchange>& exchange, const Handler& handler);
  void DispatchOneOfSequence(const std::shared_ptr<Exchange>& exchange, const Handler& handler);
  // Leaves the exchange with its call until that is answered. False if it has ended, or the server has.
  bool Park(const std::shared_ptr<Exchange>& exchange);
  void End(const std::shared_ptr<ServerCall>& call, bool cancelled);

  const std::shared_ptr<const Gate> gate_;
  Callers callers_;
  const std::shared_ptr<SocketTokens> socket_tokens_ = std::make_shared<SocketTokens>();
  const std::unique_ptr<TcpListener> listener_;
  const int64_t most_open_calls_;
  std::array<std::atomic<int64_t>, static_cast<int>(Code::kUnauthenticated) + 1> answers_{};
  std::atomic<int64_t> open_count_{0};
  std::unique_ptr<EventLoop> loop_;
  std::unique_ptr<grpc::AsyncGenericService> service_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::map<std::string, grpc::ByteBuffer> replies_to_strangers_;
  Methods methods_;
  StreamMethods stream_methods_;
  Methods sequences_;

  std::mutex mutex_;
  std::condition_variable idle_;
  std::unordered_set<std::shared_ptr<ServerCall>> open_calls_;
  int64_t exchanges_ = 0;
  bool stopped_ = false;
  std::chrono::steady_clock::time_point next_refusal_log_;
};

}  // namespace runnel
