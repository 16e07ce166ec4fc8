#include "cluster/transport/owned_socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

namespace runnel {

void OwnedSocket::TuneConnection() const {
  constexpr int kKeepAliveIdleSeconds = 60;
  constexpr int kKeepAliveIntervalSeconds = 10;
  constexpr int kSilenceLimitMs = 120'000;
  SetOption(IPPROTO_TCP, TCP_NODELAY, 1);
  // The peer's kernel answers these probes, so a client that is paused in a debugger stays connected.
  SetOption(SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(IPPROTO_TCP, TCP_KEEPIDLE, kKeepAliveIdleSeconds);
  SetOption(IPPROTO_TCP, TCP_KEEPINTVL, kKeepAliveIntervalSeconds);
  SetOption(IPPROTO_TCP, TCP_USER_TIMEOUT, kSilenceLimitMs);
}

}  // namespace runnel
