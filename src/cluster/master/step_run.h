#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "cluster/master/worker_client.h"
#include "compiler/session_graph.h"
#include "proto/master.pb.h"

namespace runnel {

// A step whose partitions its workers hold.
struct RegisteredStep {
  struct Part {
    TaskAddress task;
    std::string graph_handle;
    std::vector<ClientEdge> feeds;
    std::vector<ClientEdge> fetches;
    // A stock worker frees a device's unnamed queues and tables with the session's last graph there, so the
    // first graph on each device is never deregistered.
    bool holds_state = false;
  };

  std::string session_handle;
  StepRequest request;
  // Unless it is 0, its steps' ids are agreed with the group leader.
  int64_t collective_graph_key = 0;
  std::vector<Part> parts;
  std::vector<DType> feed_types;
  std::vector<std::vector<size_t>> feeds_of_fetches;
  mutable std::atomic<int64_t> runs{0};
};

// One RunGraph on each part. A call of a partial run leaves some feeds without a value.
struct StepCall {
  std::shared_ptr<const RegisteredStep> step;
  int64_t step_id = 0;
  std::vector<Tensor> feeds;
  std::vector<bool> wanted_fetches;
  proto::ExecutorOpts options;
  bool is_last = true;
};

struct StepResult {
  // One for each of the step's fetches; those not wanted have no value.
  std::vector<Tensor> fetched;
  proto::RunMetadata metadata;
};
using StepDone = std::function<void(Status status, StepResult result)>;

// Not 0, and as short as stock's, which keeps the top bits for its collectives.
int64_t NewStepId();

// Throws INVALID_ARGUMENT unless `value` has the dtype of the step's feed `index`.
void CheckFeed(const RegisteredStep& step, size_t index, const Tensor& value);

// Calls `done` once, from any thread, and holds none meanwhile. When a part fails it fires `cancellation`,
// which stops the others, and reports the root cause. The step is cleaned up after a failure or its last
// call.
void RunParts(std::shared_ptr<WorkerClient> workers, StepCall call,
              std::shared_ptr<Cancellation> cancellation, StepDone done);

}  // namespace runnel
