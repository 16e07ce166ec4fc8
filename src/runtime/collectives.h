#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/rendezvous.h"

namespace runnel {

// One device's place in a group.
struct GroupRequest {
  std::string node;
  std::string device;
  int32_t key = 0;
  int32_t size = 0;
  // Where the device's slice goes in the result of an all-to-all, if not at its position in the group.
  std::optional<int32_t> chosen_rank;
  // Unless it is 0, how long the other members have.
  double timeout_seconds = 0;
};

// One device's part in one collective.
struct CollectiveCall {
  // The numbers are those of CompleteInstanceRequest.type.
  enum Kind : uint8_t { kAllReduce = 0, kBroadcast = 1, kGather = 2, kAllToAll = 4, kReduceScatter = 5 };
  enum Merge : uint8_t { kAdd, kMul, kMax, kMin };

  GroupRequest group;
  Kind kind = kAllReduce;
  int32_t instance_key = 0;
  // The key only counts a communicator's calls, so the members' may differ after a failure.
  bool is_key_a_count = false;
  FramePosition position;
  // Neither changes during the call, apart from what the call writes. A broadcast's source gives its tensor
  // as both, and the others have no input.
  Tensor input;
  Tensor output;

  Merge merge = kAdd;
  bool divides = false;
  // For stock's ring.
  std::vector<int64_t> subdivision_offsets;
  int64_t most_subdivisions = -1;
};

// How a step's kernels reach the other members. Each method calls `done` as Rendezvous::Receive does.
class Collectives {
 public:
  virtual ~Collectives() = default;

  // Waits until the group is complete, and gives no tensor.
  virtual void Join(GroupRequest group, Cancellation& cancellation, Rendezvous::Received done) = 0;
  virtual void Run(CollectiveCall call, Cancellation& cancellation, Rendezvous::Received done) = 0;
};

}  // namespace runnel
