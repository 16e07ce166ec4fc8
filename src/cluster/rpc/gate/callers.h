#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "cluster/rpc/gate/tcp_listener.h"

namespace runnel {

// One connection to this task, with the gate's verdict on it. Thread-safe.
class Caller {
 public:
  // With no `verdict`, it is neither admitted nor refused for good.
  Caller(const AcceptedConnection& connection, const std::optional<Status>& verdict);

  const SocketAddress& peer() const { return peer_; }
  const SocketAddress& own() const { return own_; }
  bool is_admitted() const { return is_admitted_; }
  void Admit() { is_admitted_ = true; }
  // OK unless it is refused for good.
  const Status& refusal() const { return refusal_; }

  bool IsConnected() const;

 private:
  friend class Callers;
  void Disconnect() const;

  // gRPC owns it and does not report closing it, so the number may by now stand for another file.
  const int descriptor_;
  const SocketAddress peer_;
  const SocketAddress own_;
  const Status refusal_;
  std::atomic<bool> is_admitted_;
};

// A server's connections, by the only thing that gRPC tells about a call's: the peer's address.
class Callers {
 public:
  // Past `most_strangers` connections that are not admitted, the oldest is closed.
  explicit Callers(size_t most_strangers) : most_strangers_(most_strangers) {}

  // False if its calls could not be told from another connection's, so that it must be closed. For one thread
  // alone.
  bool Add(std::shared_ptr<Caller> caller);
  // Null if the connection has ended. For any thread.
  std::shared_ptr<Caller> Find(const SocketAddress& peer) const;
  void DisconnectAll() const;

 private:
  using Key = std::pair<IpAddress, uint16_t>;

  void ForgetClosed();

  const size_t most_strangers_;
  std::deque<std::shared_ptr<const Caller>> strangers_;
  size_t size_after_sweep_ = 0;
  // Only Add changes the table, so it reads without the lock.
  mutable std::mutex mutex_;
  std::map<Key, std::shared_ptr<Caller>> table_;
};

}  // namespace runnel
