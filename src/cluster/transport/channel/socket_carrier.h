#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "cluster/transport/channel/carrier.h"
#include "cluster/transport/ip_address.h"
#include "cluster/transport/owned_socket.h"

namespace runnel {

// A TCP connection of the channel's own, which is written from tensors and read into them.
class SocketCarrier : public Carrier {
 public:
  // Writes wait until it has its socket.
  static std::shared_ptr<SocketCarrier> Make();

  // Either, once. Connect does not wait, and a failure closes the listener.
  virtual void Connect(const SocketAddress& address, const std::string& token) = 0;
  virtual void Adopt(OwnedSocket socket) = 0;
};

// The tokens by which a task knows its peers' sockets among the connections to its port. Thread-safe.
class SocketTokens {
 public:
  // It is good for one connection, while the carrier lives.
  std::string Issue(const std::shared_ptr<SocketCarrier>& carrier);
  bool IsAnyOutstanding();
  // False for a connection that does not open as a channel's socket does, which is left as it was. Any other
  // goes to its carrier if it `may_call` and its token is good, and is otherwise closed.
  bool Redeem(OwnedSocket& socket, bool may_call);

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<SocketCarrier>> carriers_;
};

}  // namespace runnel
