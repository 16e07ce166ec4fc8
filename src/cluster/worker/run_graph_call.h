#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "cluster/collectives/collective_service.h"
#include "cluster/rpc/graph_call.h"
#include "cluster/worker/execution.h"
#include "cluster/worker/step_table.h"
#include "cluster/worker/worker_session.h"

namespace runnel {

// What all of a worker's steps share.
struct WorkerParts {
  uint64_t incarnation;
  std::shared_ptr<StepTable> steps;
  std::shared_ptr<CollectiveService> collectives;
  std::shared_ptr<TraceLog> log;
};

// One RunGraph, from its feeds to its answer.
class RunGraphCall : public std::enable_shared_from_this<RunGraphCall> {
 public:
  RunGraphCall(std::shared_ptr<Cancellation> cancellation, GraphDone done)
      : cancellation_(std::move(cancellation)), done_(std::move(done)) {}

  // Takes the feeds, and works on the calling thread until the graph must wait. If it throws, call Fail.
  void Run(GraphCall& call, const WorkerSession& session, const WorkerParts& worker);
  // Answers, and ends the step.
  void Fail(const Status& status);

 private:
  void AfterExecution(const Status& status, const Execution& execution);
  void Fetch();
  void OnFetched(size_t index, const Status& status, Tensor value);
  void Answer(const Status& status, GraphResult result);

  const std::shared_ptr<Cancellation> cancellation_;
  GraphDone done_;
  std::atomic<bool> is_answered_{false};
  GraphResult result_;
  std::shared_ptr<Mailbox> mailbox_;
  std::vector<std::string> fetch_keys_;
  // Whichever thread brings it to zero replies. A failed fetch never counts.
  std::atomic<size_t> fetches_left_{0};
};

}  // namespace runnel
