#pragma once

namespace runnel {

// What a task may carry its channels on, besides the gRPC stream.
struct ChannelOptions {
  bool allows_shared_memory = true;
  bool allows_ucx = false;
  // A task that listens on loopback keeps UCX there too.
  bool keeps_to_loopback = false;
};

}  // namespace runnel
