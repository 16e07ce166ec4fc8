#include "cluster/master/step_run.h"

#include <absl/strings/match.h>

#include <mutex>
#include <optional>

#include "base/hash.h"
#include "base/timer.h"
#include "cluster/collectives/collective_service.h"
#include "cluster/transport/inlets.h"
#include "formats/trace/step_stats.h"

namespace runnel {
namespace {

// How long an error that only echoes another part's waits for that part's own report.
constexpr std::chrono::seconds kRootCauseGrace(1);

bool IsEcho(const Status& status) { return absl::StrContains(status.message(), ToAbsl(kReceiveFailure)); }

class StepRun : public std::enable_shared_from_this<StepRun> {
 public:
  StepRun(std::shared_ptr<WorkerClient> workers, StepCall call, std::shared_ptr<Cancellation> cancellation,
          StepDone done)
      : workers_(std::move(workers)),
        call_(std::move(call)),
        parts_(call_.step->parts),
        cancellation_(std::move(cancellation)),
        done_(std::move(done)),
        has_ended_(parts_.size()),
        parts_left_(parts_.size()) {
    result_.fetched.resize(call_.wanted_fetches.size());
  }

  void Start() {
    // The local part goes last, since it takes this thread.
    std::optional<size_t> local;
    for (size_t index = 0; index < parts_.size(); ++index) {
      if (parts_[index].task.is_local) {
        local = index;
      } else {
        StartPart(index, CallFor(parts_[index]));
      }
    }
    GraphCall local_call = local ? CallFor(parts_[*local]) : GraphCall();
    call_.feeds.clear();
    const auto stop = [weak = weak_from_this()](const Status& reason) {
      if (const auto self = weak.lock()) self->Finish(reason);
    };
    if (cancellation_->Subscribe(stop) == Cancellation::kAlreadyCancelled)
      return Finish(cancellation_->reason());
    if (local) StartPart(*local, std::move(local_call));
    if (parts_.empty()) Finish({});
  }

 private:
  GraphCall CallFor(const RegisteredStep::Part& part) const {
    GraphCall call;
    proto::RunGraphRequest& request = call.request;
    request.set_session_handle(call_.step->session_handle);
    request.set_create_worker_session_called(true);
    request.set_graph_handle(part.graph_handle);
    request.set_step_id(call_.step_id);
    request.set_is_partial(call_.step->request.is_partial);
    request.set_is_last_partial_run(request.is_partial() && call_.is_last);
    *request.mutable_exec_opts() = call_.options;
    for (const ClientEdge& feed : part.feeds) {
      if (call_.feeds[feed.index].has_value()) call.feeds.push_back({feed.key, call_.feeds[feed.index]});
    }
    for (const ClientEdge& fetch : part.fetches) {
      if (call_.wanted_fetches[fetch.index]) request.add_recv_key(fetch.key);
    }
    return call;
  }

  void StartPart(size_t index, GraphCall call) {
    workers_->RunGraph(parts_[index].task, std::move(call), cancellation_,
                       [self = shared_from_this(), index](const Status& status, GraphResult result) {
                         self->OnPartEnded(index, status, result);
                       });
  }

  void OnPartEnded(size_t index, const Status& status, GraphResult& result) {
    if (cancellation_->cancelled()) return Finish(cancellation_->reason());
    if (!status.ok() && !IsEcho(status)) return cancellation_->Cancel(status);
    std::unique_lock lock(mutex_);
    has_ended_[index] = true;
    if (status.ok()) {
      Collect(parts_[index], result);
    } else if (echo_.ok()) {
      echo_ = status;
      grace_.emplace(kRootCauseGrace,
                     [cancellation = cancellation_, status] { cancellation->Cancel(status); });
    }
    if (--parts_left_ > 0) return;
    lock.unlock();
    Finish(echo_);
  }

  void Collect(const RegisteredStep::Part& part, GraphResult& result) {
    auto next = result.fetched.begin();
    for (const ClientEdge& fetch : part.fetches) {
      if (call_.wanted_fetches[fetch.index]) result_.fetched[fetch.index] = std::move(*next++);
    }
    proto::RunGraphResponse& details = result.details;
    proto::RunMetadata& metadata = result_.metadata;
    if (details.step_stats().dev_stats_size() > 0)
      AppendStepStats(*details.mutable_step_stats(), *metadata.mutable_step_stats());
    if (details.cost_graph().node_size() > 0)
      AppendCostGraph(*details.mutable_cost_graph(), *metadata.mutable_cost_graph());
    for (proto::GraphDef& graph : *details.mutable_partition_graph())
      metadata.add_partition_graphs()->Swap(&graph);
  }

  void Finish(Status status) {
    std::unique_lock lock(mutex_);
    const StepDone done = std::exchange(done_, nullptr);
    if (!done) return;
    if (status.code() == Code::kDeadlineExceeded && !absl::StartsWith(status.message(), "From ")) {
      const std::string wait = workers_->DescribeWait(call_.step_id);
      status = DeadlineExceeded(status.message(), ", still running on", RunningTasks(),
                                wait.empty() ? "" : ", where ", wait,
                                "; raise timeout_in_ms or operation_timeout_in_ms")
                   .status();
    }
    lock.unlock();
    if (const int64_t key = call_.step->collective_graph_key; key != 0)
      workers_->collectives().sequences().Retire(key, call_.step_id, !status.ok());
    // A success is reported first, for speed. A failed step is stopped first, lest it take the next one's
    // work.
    if (status.ok()) done({}, std::move(result_));
    if (!status.ok() || call_.is_last) {
      for (const RegisteredStep::Part& part : parts_)
        workers_->CleanupGraph(part.task, call_.step_id, !status.ok());
    }
    if (!status.ok()) done(status, {});
  }

  std::string RunningTasks() const {
    std::string names;
    for (size_t index = 0; index < parts_.size(); ++index) {
      if (!has_ended_[index]) names += " " + parts_[index].task.name;
    }
    return names;
  }

  const std::shared_ptr<WorkerClient> workers_;
  StepCall call_;
  const std::vector<RegisteredStep::Part>& parts_;
  const std::shared_ptr<Cancellation> cancellation_;

  std::mutex mutex_;
  StepDone done_;
  StepResult result_;
  std::vector<bool> has_ended_;
  size_t parts_left_;
  Status echo_;
  std::optional<Timer> grace_;
};

}  // namespace

int64_t NewStepId() { return static_cast<int64_t>(RandomId() >> 8 | 1); }

void CheckFeed(const RegisteredStep& step, size_t index, const Tensor& value) {
  Require(value.dtype() == step.feed_types[index], "'", step.request.feeds[index], "' must be ",
          step.feed_types[index], " but is fed ", value);
}

void RunParts(std::shared_ptr<WorkerClient> workers, StepCall call,
              std::shared_ptr<Cancellation> cancellation, StepDone done) {
  std::make_shared<StepRun>(std::move(workers), std::move(call), std::move(cancellation), std::move(done))
      ->Start();
}

}  // namespace runnel
