#pragma once

#include <memory>

namespace runnel {

class SocketTokens;

// What a task may carry its channels on, besides the gRPC stream.
struct ChannelOptions {
  bool allows_shared_memory = true;
  bool allows_ucx = false;
  // A task that listens on loopback keeps UCX there too.
  bool keeps_to_loopback = false;
  // Null allows no socket.
  std::shared_ptr<SocketTokens> socket_tokens = nullptr;
};

}  // namespace runnel
