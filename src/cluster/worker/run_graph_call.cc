#include "cluster/worker/run_graph_call.h"

#include "cluster/collectives/step_collectives.h"
#include "cluster/transport/task_rendezvous.h"
#include "formats/graph_proto.h"
#include "runtime/rendezvous_key.h"

namespace runnel {
namespace {

// Keys match as strings, so each is rewritten as the executor spells it.
std::string CanonicalKey(const std::string& key) {
  const ParsedKey parsed = ParseRendezvousKey(key);
  return RendezvousKey(parsed.edge, parsed.position);
}

}  // namespace

void RunGraphCall::Run(GraphCall& call, const WorkerSession& session, const WorkerParts& worker) {
  StepTable& steps = *worker.steps;
  const std::shared_ptr<TraceLog>& log = worker.log;
  const proto::RunGraphRequest& request = call.request;
  const int64_t step_id = request.step_id();
  const std::shared_ptr<const RegisteredGraph> graph = session.Find(request.graph_handle(), call.caller);
  if (request.exec_opts().record_partition_graphs()) {
    for (const auto& part : graph->SplitByDevice())
      GraphToProto(part.second, *result_.details.add_partition_graph());
  }

  const StepPorts ports = steps.Begin(step_id, request.request_id(), &session);
  mailbox_ = ports.mailbox;
  if (const int64_t key = graph->settings().collective_graph_key; key != 0) {
    done_ = [service = worker.collectives, key, step_id, inner = std::move(done_)](Status status,
                                                                                   GraphResult result) {
      service->sequences().Retire(key, step_id, !status.ok());
      inner(std::move(status), std::move(result));
    };
  }
  const auto close = [mailbox = mailbox_](const Status& reason) { mailbox->Close(reason); };
  if (cancellation_->Subscribe(close) == Cancellation::kAlreadyCancelled)
    throw Error(cancellation_->reason());
  for (const std::string& key : request.recv_key()) fetch_keys_.push_back(CanonicalKey(key));
  for (auto& [key, value] : call.feeds) mailbox_->Put(CanonicalKey(key), std::move(value));

  const auto fresh = std::make_shared<Execution>(graph, mailbox_, request.exec_opts(), log);
  const auto execution = request.is_partial() ? steps.JoinPartialRun(step_id, fresh) : fresh;
  if (!request.is_partial() || request.is_last_partial_run()) {
    execution->WhenDone([self = shared_from_this(), ended = execution.get()](const Status& status) {
      self->AfterExecution(status, *ended);
    });
  } else {
    Fetch();
  }
  if (execution != fresh) return;
  const auto rendezvous = std::make_shared<TaskRendezvous>(ports, session.cluster());
  if (log->logs_transfers() || execution->traces_transfers()) {
    rendezvous->on_transfer = [log, step_id](const TransferRecord& record) {
      log->AddTransfer(step_id, record);
    };
  }
  std::shared_ptr<Collectives> collectives;
  if (graph->has_collectives()) {
    std::string leader = worker.collectives->LeaderFor(graph->settings().group_leader, *session.cluster());
    collectives = MakeCollectives({step_id, worker.incarnation, std::move(leader), ports, session.cluster(),
                                   session.groups(), steps.MakeLedger(step_id), worker.collectives});
  }
  execution->Start(step_id, rendezvous, std::move(collectives));
}

void RunGraphCall::AfterExecution(const Status& status, const Execution& execution) {
  if (!status.ok()) return Fail(status);
  execution.Describe(result_.details);
  for (const std::string& key : fetch_keys_) {
    if (mailbox_->HasTensor(key) || mailbox_->closed().cancelled()) continue;
    return Fail(
        InvalidArgument("the graph ended without sending '", key, "'; ask for the key of a _Send").status());
  }
  Fetch();
}

void RunGraphCall::Fetch() {
  if (fetch_keys_.empty()) return Answer({}, std::move(result_));
  result_.fetched.resize(fetch_keys_.size());
  fetches_left_ = fetch_keys_.size();
  for (size_t index = 0; index < fetch_keys_.size(); ++index) {
    mailbox_->Take(fetch_keys_[index], 0, *cancellation_,
                   [self = shared_from_this(), index](const Status& status, Tensor value) {
                     self->OnFetched(index, status, std::move(value));
                   });
  }
}

void RunGraphCall::OnFetched(size_t index, const Status& status, Tensor value) {
  if (!status.ok()) return Fail(status);
  if (!value.has_value()) {
    return Fail(InvalidArgument("'", ParseRendezvousKey(fetch_keys_[index]).edge.tensor_name,
                                "' is dead: its branch was not taken; fetch the result of the Merge")
                    .status());
  }
  result_.fetched[index] = std::move(value);
  if (--fetches_left_ == 0) Answer({}, std::move(result_));
}

void RunGraphCall::Answer(const Status& status, GraphResult result) {
  if (!is_answered_.exchange(true)) std::exchange(done_, nullptr)(status, std::move(result));
}

void RunGraphCall::Fail(const Status& status) {
  Answer(status, {});
  if (mailbox_ != nullptr) mailbox_->Close(status);
}

}  // namespace runnel
