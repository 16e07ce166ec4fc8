#include "cluster/collectives/collective_service.h"

#include "base/log.h"
#include "base/timer.h"
#include "proto/collective_control.pb.h"

namespace runnel {
namespace {

constexpr std::chrono::milliseconds kRetryInterval(100);

// The replica may be left out.
std::string LeaderTask(const std::string& text) {
  if (text.empty()) return text;
  const DeviceName name = InContext([&] { return DeviceName::Parse(text); }, "collective_group_leader");
  Require(name.job && name.task, "collective_group_leader '", text,
          "' names no task; write /job:JOB/replica:0/task:N");
  return TaskName(name.job.value_or(""), name.task.value_or(0));
}

void After(std::chrono::milliseconds delay, std::function<void()> work) {
  const auto timer = std::make_shared<std::optional<Timer>>();
  timer->emplace(delay, [timer, work = std::move(work)] { work(); });
}

}  // namespace

CollectiveService::CollectiveService(std::string own_task, const std::string& leader,
                                     std::shared_ptr<StepTable> steps, std::shared_ptr<RpcClient> rpc)
    : own_task_(std::move(own_task)),
      configured_leader_(LeaderTask(leader)),
      steps_(std::move(steps)),
      rpc_(std::move(rpc)) {}

const std::map<std::string, CollectiveService::Method, std::less<>>& CollectiveService::Methods() {
  static const auto* const methods = new std::map<std::string, Method, std::less<>>{
      {Cat(kWorkerService, "CompleteGroup"), &CollectiveService::CompleteGroup},
      {Cat(kWorkerService, "CompleteInstance"), &CollectiveService::CompleteInstance},
      {Cat(kWorkerService, "GetStepSequence"), &CollectiveService::GetStepSequence},
      {Cat(kCollectivesService, "RollCall"), &CollectiveService::RollCall},
      {Cat(kCollectivesService, "FailStep"), &CollectiveService::FailStep},
  };
  return *methods;
}

void CollectiveService::AddMethods(RpcServer::Methods& methods) {
  for (const auto& [path, method] : Methods())
    methods[path] = MakeHandler(shared_from_this(), method, Runs::kOnLoop);
}

std::string CollectiveService::LeaderFor(const std::string& sessions_leader, const Cluster& cluster) const {
  if (!configured_leader_.empty()) return configured_leader_;
  return sessions_leader.empty() ? cluster.task() : LeaderTask(sessions_leader);
}

void CollectiveService::AskLeader(const std::shared_ptr<const Cluster>& cluster, const std::string& task,
                                  const std::string& method, const grpc::ByteBuffer& request,
                                  const std::shared_ptr<Cancellation>& cancellation,
                                  const RpcClient::Done& done) {
  if (task == cluster->task()) {
    const auto call = std::make_shared<ServerCall>(done);
    call->request = request;
    const auto stop = [weak = std::weak_ptr(call)](const Status& reason) {
      const auto open = weak.lock();
      if (open == nullptr) return;
      open->cancellation.Cancel(reason);
      open->Fail(reason);
    };
    if (cancellation->Subscribe(stop) == Cancellation::kAlreadyCancelled) return stop(cancellation->reason());
    return MakeHandler(shared_from_this(), Methods().at(method), Runs::kOnLoop)(call);
  }
  std::string address;
  if (const Status known = Capture([&] { address = cluster->AddressOf(task); }); !known.ok()) {
    grpc::ByteBuffer none;
    return done(WithPrefix(known, "collective_group_leader"), none);
  }
  const auto finish = [=, self = shared_from_this()](const Status& status, grpc::ByteBuffer& reply) {
    if (status.ok()) self->has_reached_leader_ = true;
    if (status.ok() || cancellation->cancelled()) return done(status, reply);
    const std::string leader = Cat("the group leader ", task, " at ", address);
    if (status.code() != Code::kUnavailable) return done(WithPrefix(status, leader), reply);
    if (self->has_reached_leader_ || self->rpc_->has_stopped())
      return done(Unavailable(leader, ": ", status.message(), "; check that it is running").status(), reply);
    LogWarningOnce(Cat("a collective waits for ", leader));
    After(kRetryInterval, [=] { self->AskLeader(cluster, task, method, request, cancellation, done); });
  };
  rpc_->Call(address, method, request, cancellation.get(), finish);
}

void CollectiveService::AskForStepId(int64_t key, const std::shared_ptr<const Cluster>& cluster,
                                     const std::string& leader,
                                     const std::shared_ptr<Cancellation>& cancellation,
                                     const std::function<void(const Status& status, int64_t step_id)>& done) {
  proto::GetStepSequenceRequest request;
  request.add_graph_key(key);
  const auto finish = [self = shared_from_this(), key, leader, done](Status status, grpc::ByteBuffer& reply) {
    int64_t id = 0;
    if (status.code() == Code::kDeadlineExceeded)
      status = DeadlineExceeded(status.message(), ", waiting for the group leader ", leader).status();
    if (status.ok()) {
      status = Capture([&] {
        const auto response = Decoded<proto::GetStepSequenceResponse>(reply);
        Require(response.step_sequence_size() == 1, "the group leader gave no step id");
        id = self->sequences_.IssueFrom(key, response.step_sequence(0).next_step_id());
      });
    }
    done(status, id);
  };
  AskLeader(cluster, leader, Cat(kWorkerService, "GetStepSequence"), EncodeMessage(request), cancellation,
            finish);
}

void CollectiveService::RefuseUnlessLeader() const {
  if (configured_leader_.empty() || configured_leader_ == own_task_) return;
  throw Internal(own_task_, " is not the group leader, which is ", configured_leader_,
                 "; give every task the same collective_group_leader");
}

void CollectiveService::CompleteGroup(const Call& call) {
  RefuseUnlessLeader();
  leader_->CompleteGroup(call);
}

void CollectiveService::CompleteInstance(const Call& call) {
  RefuseUnlessLeader();
  leader_->CompleteInstance(call);
}

void CollectiveService::GetStepSequence(const Call& call) {
  RefuseUnlessLeader();
  const auto request = TakeRequest<proto::GetStepSequenceRequest>(*call);
  proto::GetStepSequenceResponse response;
  for (const int64_t key : request.graph_key()) {
    auto& sequence = *response.add_step_sequence();
    sequence.set_graph_key(key);
    sequence.set_next_step_id(sequences_.Current(key));
  }
  call->Reply(EncodeMessage(response));
}

void CollectiveService::RollCall(const Call& call) {
  const auto request = TakeRequest<collective::RollCallRequest>(*call);
  std::vector<std::string> devices;
  if (request.instance().empty()) {
    devices = leader_->Joined(request.group_key());
  } else if (const auto ledger = steps_->FindLedger(request.step_id())) {
    devices = ledger->DevicesThatBegan(request.instance());
  }
  collective::RollCallResponse response;
  response.mutable_devices()->Add(devices.begin(), devices.end());
  call->Reply(EncodeMessage(response));
}

void CollectiveService::FailStep(const Call& call) {
  const auto request = TakeRequest<collective::FailStepRequest>(*call);
  Require(request.code() != 0, "the request gives no error");
  steps_->Fail(request.step_id(), {static_cast<Code>(request.code()), request.message()});
  ReplyEmpty(*call);
}

}  // namespace runnel
