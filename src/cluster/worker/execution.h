#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "cluster/worker/registered_graph.h"
#include "cluster/worker/trace_log.h"
#include "runtime/mailbox.h"

namespace runnel {

// One run of a registered graph, tied to its step's mailbox. Thread-safe.
class Execution : public std::enable_shared_from_this<Execution> {
 public:
  using Done = std::function<void(const Status& status)>;

  Execution(std::shared_ptr<const RegisteredGraph> graph, std::shared_ptr<Mailbox> mailbox,
            const proto::ExecutorOpts& options, std::shared_ptr<TraceLog> log);

  // Whether a Tracing call wants this run's transfers.
  bool traces_transfers() const { return tracing_ && tracing_->use_kernel_profiler(); }

  // Works on the calling thread until the graph ends or must wait.
  void Start(int64_t step_id, std::shared_ptr<Rendezvous> rendezvous,
             std::shared_ptr<Collectives> collectives);
  // Calls `done` when the graph has ended, which may be at once.
  void WhenDone(Done done);

  // For a graph that has ended: the timeline and the costs, as far as they were asked for.
  void Describe(proto::RunGraphResponse& response) const;

 private:
  void Finish(const Status& status);

  const std::shared_ptr<const RegisteredGraph> graph_;
  const std::shared_ptr<Mailbox> mailbox_;
  const proto::ExecutorOpts options_;
  const std::shared_ptr<TraceLog> log_;
  const std::optional<proto::TraceOpts> tracing_;
  const Program& program_;
  std::optional<StepRecorder> recorder_;
  int64_t step_id_ = 0;
  int64_t start_micros_ = 0;

  std::mutex mutex_;
  std::optional<Status> outcome_;
  std::vector<Done> waiting_;
};

}  // namespace runnel
