#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "base/cancellation.h"
#include "cluster/transport/access.h"
#include "cluster/transport/event_loop.h"
#include "cluster/transport/rpc_stream.h"

namespace runnel {

// No server has this method, so any gRPC server refuses it at once, however busy its kernels are. HTTP/2
// pings would not do: a stock server hangs up on a client that sends them while it waits.
inline constexpr char kProbeMethod[] = "/runnel.Liveness/Probe";

inline void IgnoreReply(const Status& /*status*/, grpc::ByteBuffer& /*reply*/) {}

// A task's calls to its peers, over one connection to each. Thread-safe.
class RpcClient {
 public:
  using Done = std::function<void(Status status, grpc::ByteBuffer& reply)>;

  // A call may wait for as long as its peer lives, so a peer that keeps one waiting is asked for a sign of
  // life, and has `peer_timeout` to give it. `loop` must live until Stop returns.
  RpcClient(EventLoop& loop, std::chrono::milliseconds peer_timeout, Access access = {});
  ~RpcClient();

  // Calls `done` once, normally on the event loop; it must not throw. A peer that is down, or that has
  // stopped answering, gives UNAVAILABLE. `cancellation` may be null, and must outlive the call.
  void Call(const std::string& address, const std::string& method, const grpc::ByteBuffer& request,
            Cancellation* cancellation = nullptr, Done done = IgnoreReply);

  // Gives `started` a stream, which it must read, or null if it cannot call. The peer is asked for
  // signs of life only while `is_waiting`.
  void OpenStream(const std::string& address, const std::string& method, std::function<bool()> is_waiting,
                  std::function<void(const std::shared_ptr<RpcStream>& stream)> started);

  // Ends the calls in progress, waits for their callbacks, and fails any later call.
  void Stop();
  bool has_stopped() const { return stopped_; }

 private:
  struct Peer;
  struct PendingCall;

  // Throws if the client has stopped, or may not call that address.
  Peer* Enlist(const std::string& address, PendingCall& call);
  std::shared_ptr<grpc::Channel> Connect(const std::string& address) const;
  void Start(const std::string& address, const std::string& method, const grpc::ByteBuffer& request,
             const std::shared_ptr<PendingCall>& call);
  void Finish(Peer& peer, const std::shared_ptr<PendingCall>& call);
  void WatchPeers();
  void Probe(const std::string& address, Peer& peer);
  // Needs the lock.
  static void FailCalls(Peer& peer, const Status& reason);

  EventLoop& loop_;
  const std::chrono::milliseconds peer_timeout_;
  const Access access_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::unique_ptr<Peer>> peers_;
  int64_t calls_in_progress_ = 0;
  std::atomic<bool> stopped_{false};
  std::thread watcher_;
};

}  // namespace runnel
