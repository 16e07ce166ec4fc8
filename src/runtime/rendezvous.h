#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/cancellation.h"
#include "tensor/tensor.h"

namespace runnel {

// One iteration of one loop frame. Ids are hashes that every task computes alike; the root is {0, 0}.
struct FramePosition {
  uint64_t frame_id = 0;
  int64_t iteration = 0;
};

// An edge that was cut into a _Send and a _Recv.
struct TransferEdge {
  std::string send_device;
  uint64_t send_incarnation = 0;
  std::string recv_device;
  std::string tensor_name;
};

// "<send device>;<incarnation>;<recv device>;<tensor name>;<frame id>:<iteration>", as on the wire.
std::string RendezvousKey(const TransferEdge& edge, FramePosition position);

// Where the partitions of one step trade tensors. A tensor with no value stands for a dead one.
class Rendezvous {
 public:
  using Received = std::function<void(Status status, Tensor value)>;

  virtual ~Rendezvous() = default;

  // Never waits for the receiver.
  virtual void Send(const TransferEdge& edge, FramePosition position, Tensor value) = 0;
  // Follows a Send in a loop. Calls `done` as Receive does, once the receiver is no longer far behind.
  virtual void Pace(const TransferEdge& /*edge*/, Cancellation& /*cancellation*/,
                    const std::function<void(Status status)>& done) {
    done({});
  }

  // Holds no thread. Calls `done` exactly once, from any thread and perhaps before it returns, and soon
  // after `cancellation` fires. `edge` and `cancellation` stay valid until `done` is called.
  virtual void Receive(const TransferEdge& edge, FramePosition position, Cancellation& cancellation,
                       Received done) = 0;
};

}  // namespace runnel
