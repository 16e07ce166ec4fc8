#pragma once

#include <functional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "cluster/transport/ip_address.h"
#include "cluster/transport/owned_socket.h"

namespace runnel {

// Its socket does not block, and fails about two minutes after the peer's host falls silent.
struct AcceptedConnection {
  OwnedSocket socket;
  SocketAddress peer;
  SocketAddress own;
};

// Accepts connections on a thread of its own. gRPC's listener would stop for good at its first failure, and
// is content with some of a name's addresses.
class TcpListener {
 public:
  // What it throws closes that connection.
  using Handler = std::function<void(AcceptedConnection connection)>;

  // Binds each address of "HOST:PORT" that this machine has; port 0 takes a free one. Throws UNAVAILABLE if
  // there is none, or if any is taken.
  explicit TcpListener(const std::string& address);
  ~TcpListener() { Stop(); }

  int port() const { return port_; }

  // While `awaits_bytes`, a connection is handed over only once it has sent something, or after a second.
  void Start(Handler handler, std::function<bool()> awaits_bytes = nullptr);
  // Waits for the handler, and closes the port.
  void Stop();

 private:
  // Returns errno, or 0.
  int Bind(const SocketAddress& address);
  void BindAll(const std::vector<SocketAddress>& addresses, uint16_t port);
  void Work(const Handler& handler, const std::function<bool()>& awaits_bytes);

  std::vector<OwnedSocket> sockets_;
  uint16_t port_ = 0;
  // An eventfd.
  const OwnedSocket stop_;
  std::thread thread_;
};

}  // namespace runnel
