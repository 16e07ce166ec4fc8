#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "cluster/transport/rpc_message.h"
#include "proto/worker.pb.h"

namespace runnel {

class Caller;

// A RunGraph with its tensors outside the messages, so that a master's own task never serialises them.

struct GraphCall {
  proto::RunGraphRequest request;
  // By rendezvous key.
  std::vector<NamedTensor> feeds;
  // The connection that it came by, or null.
  std::shared_ptr<const Caller> caller;
};

struct GraphResult {
  proto::RunGraphResponse details;
  // In the order of the request's recv_key.
  std::vector<Tensor> fetched;
};

// Called once, from any thread. It must not throw.
using GraphDone = std::function<void(Status status, GraphResult result)>;

}  // namespace runnel
