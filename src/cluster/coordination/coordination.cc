#include "cluster/coordination/coordination.h"

#include "base/log.h"
#include "cluster/coordination/key_store.h"
#include "cluster/coordination/leader.h"
#include "cluster/coordination/member.h"

namespace runnel {
namespace {

using coordination::KeyStore;
using coordination::Leader;
using coordination::Member;
using coordination::Settings;

proto::DeviceInfo LocalDevices(const RpcServer::Methods& methods) {
  proto::GetStatusResponse status;
  // The worker answers this call before it returns.
  methods.at(Cat(kWorkerService, "GetStatus"))(std::make_shared<ServerCall>(
      [&](const Status&, grpc::ByteBuffer& reply) { DecodeMessage(reply, status); }));
  proto::DeviceInfo devices;
  for (const proto::DeviceAttributes& device : status.device_attributes()) {
    google::protobuf::Any& packed = *devices.add_device();
    packed.set_type_url("type.googleapis.com/tensorflow.DeviceAttributes");
    packed.set_value(device.SerializeAsString());
  }
  return devices;
}

}  // namespace

Coordination::Coordination(std::string address, std::shared_ptr<RpcClient> client)
    : address_(std::move(address)), client_(std::move(client)), keys_(std::make_shared<KeyStore>()) {}

Coordination::~Coordination() { Stop(); }

void Coordination::AddMethods(RpcServer::Methods& methods) {
  const auto add = [&](const char* name, Runs where, const RpcServer::Handler& answer) {
    methods[Cat(coordination::kService, name)] = [self = shared_from_this(), where,
                                                  answer](const Call& call) {
      WorkOn(call, where, [self, answer, call] {
        const Status status = Capture([&] { answer(call); });
        if (!status.ok()) call->Fail(coordination::AsCoordinationError(status));
      });
    };
  };
  const auto add_for_tasks = [&](const char* name, void (Leader::*method)(const Call&)) {
    add(name, Runs::kOnLoop, [this, method](const Call& call) { (*RunningLeader().*method)(call); });
  };
  const auto add_for_keys = [&](const char* name, void (KeyStore::*method)(const Call&)) {
    add(name, Runs::kOnPool, [this, method](const Call& call) {
      RunningLeader();
      (*keys_.*method)(call);
    });
  };
  add_for_tasks("RegisterTask", &Leader::RegisterTask);
  add_for_tasks("Heartbeat", &Leader::Heartbeat);
  add_for_tasks("WaitForAllTasks", &Leader::WaitForAllTasks);
  add_for_tasks("ShutdownTask", &Leader::ShutdownTask);
  add_for_tasks("ResetTask", &Leader::ResetTask);
  add_for_tasks("ReportErrorToService", &Leader::ReportErrorToService);
  add_for_tasks("PollForError", &Leader::PollForError);
  add_for_tasks("GetTaskState", &Leader::GetTaskState);
  add_for_tasks("GetAliveTasks", &Leader::GetAliveTasks);
  add_for_tasks("Barrier", &Leader::Barrier);
  add_for_tasks("CancelBarrier", &Leader::CancelBarrier);
  add_for_keys("InsertKeyValue", &KeyStore::InsertKeyValue);
  add_for_keys("GetKeyValue", &KeyStore::GetKeyValue);
  add_for_keys("TryGetKeyValue", &KeyStore::TryGetKeyValue);
  add_for_keys("GetKeyValueDir", &KeyStore::GetKeyValueDir);
  add_for_keys("DeleteKeyValue", &KeyStore::DeleteKeyValue);
  add("ReportErrorToTask", Runs::kOnLoop, [this](const Call& call) { ReportErrorToTask(call); });
}

void Coordination::Start(const proto::ConfigProto& config, const Cluster& cluster,
                         const RpcServer::Methods& methods) {
  std::optional<Settings> settings = Settings::From(config, cluster);
  if (!settings) return;
  const auto member = TakePart(*settings, true);
  if (member == nullptr) return;
  // Stock's members wait for every task's devices, so these are offered even if none are wanted back.
  auto membership = member->Join({std::move(*settings), nullptr, LocalDevices(methods),
                                  config.experimental().fetch_remote_devices_in_multi_client()});
  const std::lock_guard lock(mutex_);
  own_membership_ = std::move(membership.handle);
}

std::shared_ptr<void> Coordination::Join(const proto::ConfigProto& config, const Cluster& cluster,
                                         std::function<void(const Status&)> on_error) {
  std::optional<Settings> settings = Settings::From(config, cluster);
  if (!settings) return nullptr;
  const auto member = TakePart(*settings, false);
  if (member == nullptr || !config.experimental().coordination_config().enable_health_check()) return nullptr;
  auto membership = member->Join({std::move(*settings), std::move(on_error), std::nullopt, false});
  ThrowIfError(membership.registered.get());
  return std::move(membership.handle);
}

void Coordination::Stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  own_membership_ = nullptr;
  lock.unlock();
  for (const auto& member : Members()) member->Stop();
  lock.lock();
  leader_ = nullptr;
}

std::shared_ptr<Member> Coordination::TakePart(Settings& settings, bool is_own) {
  const std::string task = TaskName(settings.self.first, settings.self.second);
  const bool is_member = settings.tasks.contains(settings.self);
  // The cluster may have left the port open.
  if (is_member) settings.tasks[settings.self] = address_;
  if (settings.leader == task) settings.leader_address = address_;

  const std::lock_guard lock(mutex_);
  if (stopped_) throw Unavailable("this task is shutting down");
  if (settings.leader == task && !leads_by_own_config_ &&
      (leader_ == nullptr || leader_->settings() != settings)) {
    leader_ = std::make_shared<Leader>(settings, client_, leader_.get());
    leads_by_own_config_ = is_own;
    LogInfo(Cat(task, " leads the coordination of ", settings.tasks.size(), " tasks"));
  }
  if (!is_member) return nullptr;
  std::erase_if(members_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Member>& entry = members_[{settings.leader_address, task}];
  std::shared_ptr<Member> member = entry.lock();
  if (member == nullptr) entry = member = std::make_shared<Member>(settings, client_);
  return member;
}

std::vector<std::shared_ptr<Member>> Coordination::Members() {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Member>> members;
  for (const auto& entry : members_) {
    if (auto member = entry.second.lock()) members.push_back(std::move(member));
  }
  return members;
}

std::shared_ptr<Leader> Coordination::RunningLeader() {
  const std::lock_guard lock(mutex_);
  if (leader_ != nullptr) return leader_;
  // Stock's ClusterCoordinator looks for the first words.
  throw Internal(
      "the coordination service is not enabled on this task; ask the leader, or wait for it to start");
}

void Coordination::ReportErrorToTask(const Call& call) {
  const auto request = TakeRequest<proto::ReportErrorToTaskRequest>(*call);
  const Status error =
      WithPrefix(coordination::ReportedError(request.error_code(), request.error_message()),
                 Cat("reported from ", coordination::NameOf(request.error_payload().source_task())));
  const auto members = Members();
  if (members.empty())
    throw Internal("this task is no member of a coordination service; report to one that is");
  for (const auto& member : members)
    member->Report(coordination::AsCoordinationError(error, request.error_payload()));
  ReplyEmpty(*call);
}

}  // namespace runnel
