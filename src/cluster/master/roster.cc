#include "cluster/master/roster.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <thread>

#include "base/log.h"
#include "cluster/transport/rpc_message.h"

namespace runnel {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kRetryInterval(100);
constexpr std::chrono::milliseconds kCancellationCheckInterval(5);
constexpr std::chrono::seconds kReminderInterval(10);

}  // namespace

Roster::Roster(std::shared_ptr<WorkerClient> workers, const Cluster& cluster, const Filters& filters,
               std::optional<proto::CreateWorkerSessionRequest> session, bool shares_devices)
    : workers_(std::move(workers)), session_(std::move(session)), shares_devices_(shares_devices) {
  for (const std::string& filter : filters) {
    filters_.push_back(InContext([&] { return DeviceName::Parse(filter); }, "device_filters"));
  }
  for (const auto& [task, address] : cluster.addresses) {
    Member member{{task, address, task == cluster.task()}, DeviceName::Parse(task)};
    if (member.task.is_local || Passes(member.name)) members_.push_back(std::move(member));
  }
  std::stable_partition(members_.begin(), members_.end(),
                        [](const Member& member) { return member.task.is_local; });
}

bool Roster::Passes(const DeviceName& name) const {
  return filters_.empty() || std::any_of(filters_.begin(), filters_.end(),
                                         [&](const DeviceName& filter) { return filter.Agrees(name); });
}

std::vector<TaskAddress> Roster::tasks() const {
  std::vector<TaskAddress> tasks;
  tasks.reserve(members_.size());
  for (const Member& member : members_) tasks.push_back(member.task);
  return tasks;
}

const TaskAddress& Roster::Find(std::string_view task) const {
  for (const Member& member : members_) {
    if (member.task.name == task) return member.task;
  }
  throw Internal("the session has no task ", task);
}

std::vector<proto::DeviceAttributes> Roster::Devices() const {
  std::vector<proto::DeviceAttributes> devices;
  for (const Member& member : members_) {
    if (member.has_joined) devices.insert(devices.end(), member.devices.begin(), member.devices.end());
  }
  std::stable_partition(devices.begin(), devices.end(),
                        [](const auto& device) { return device.device_type() == "CPU"; });
  return devices;
}

void Roster::JoinAll(Cancellation& cancellation) {
  Join([](const Member&) { return true; }, cancellation);
}

void Roster::JoinFor(const std::set<std::string>& device_requests, Cancellation& cancellation) {
  if (shares_devices_) return JoinAll(cancellation);
  Join([](const Member& member) { return member.task.is_local; }, cancellation);
  std::vector<DeviceName> remote;
  for (const std::string& text : device_requests) {
    DeviceName request;
    // The placer refuses a malformed one, and knows its node.
    if (!Capture([&] { request = DeviceName::Parse(text); }).ok()) continue;
    const auto meets = [&](const proto::DeviceAttributes& device) {
      return request.Agrees(DeviceName::Parse(device.name()));
    };
    if (std::none_of(members_[0].devices.begin(), members_[0].devices.end(), meets))
      remote.push_back(request);
  }
  const auto is_needed = [&](const Member& member) {
    return std::any_of(remote.begin(), remote.end(),
                       [&](const DeviceName& request) { return request.Agrees(member.name); });
  };
  Join(is_needed, cancellation);
}

void Roster::Join(const std::function<bool(const Member&)>& is_needed, Cancellation& cancellation) {
  std::vector<Member*> joining;
  for (Member& member : members_) {
    if (!member.has_joined && is_needed(member)) joining.push_back(&member);
  }
  AwaitDevices(joining, cancellation);
  if (session_) CreateSessions(joining, cancellation);
  for (Member* member : joining) member->has_joined = true;
}

// The tasks of a cluster start in any order, so one that is down is asked again.
void Roster::AwaitDevices(std::vector<Member*> absent, Cancellation& cancellation) {
  const Clock::time_point began = Clock::now();
  Clock::time_point next_reminder = Clock::now() + kReminderInterval;
  while (!absent.empty()) {
    std::vector<WorkerClient::Request> requests;
    requests.reserve(absent.size());
    for (const Member* member : absent) requests.push_back({member->task, EncodeMessage(proto::Empty())});
    std::vector<WorkerClient::Reply> replies = workers_->CallAll("GetStatus", requests, cancellation);
    std::string names;
    for (size_t index = 0; index < replies.size(); ++index) {
      const Status& status = replies[index].status;
      if (status.ok()) {
        TakeDevices(*std::exchange(absent[index], nullptr), replies[index].bytes);
        continue;
      }
      if (status.code() != Code::kUnavailable && !cancellation.cancelled()) throw Error(status);
      names +=
          Cat(names.empty() ? "" : ", ", requests[index].task.name, " at ", requests[index].task.address);
      // A task that is up may be waiting for this one's name to resolve.
      if (absl::StrContains(status.message(), "--allow-from")) names += Cat(" (", status.message(), ")");
    }
    std::erase(absent, nullptr);
    if (absent.empty()) return;

    const std::string complaint =
        Cat("waiting for ", names, "; start it, or keep the session off it with device_filters");
    for (const auto until = Clock::now() + kRetryInterval;
         Clock::now() < until && !cancellation.cancelled();) {
      std::this_thread::sleep_for(kCancellationCheckInterval);
    }
    if (cancellation.cancelled()) {
      throw Error(cancellation.reason().code(), Cat(cancellation.reason().message(), ", ", complaint));
    }
    if (const auto limit = workers_->start_timeout(); limit.count() > 0 && Clock::now() - began > limit)
      throw Unavailable("the session gave up after ", limit.count(), " s of ", complaint,
                        ", or raise --start-timeout");
    if (Clock::now() < next_reminder) continue;
    LogWarning("a session is " + complaint);
    next_reminder = Clock::now() + kReminderInterval;
  }
}

void Roster::TakeDevices(Member& member, grpc::ByteBuffer& reply) const {
  auto response = Decoded<proto::GetStatusResponse>(reply);
  const bool is_renamed = session_ && session_->server_def().has_cluster();
  member.devices.clear();
  for (proto::DeviceAttributes& device : *response.mutable_device_attributes()) {
    const std::string_view own_name = TaskOfDevice(device.name());
    if (!is_renamed && own_name != member.task.name) {
      throw FailedPrecondition("the server at ", member.task.address, " is ", own_name, ", not ",
                               member.task.name, "; give every task the same cluster");
    }
    device.set_name(member.task.name + device.name().substr(own_name.size()));
    if (session_ && !member.task.is_local && device.physical_device_desc() == kRunnelDevice)
      workers_->OpenChannel(member.task);
    if (member.task.is_local || Passes(DeviceName::Parse(device.name()))) member.devices.push_back(device);
  }
}

void Roster::CreateSessions(const std::vector<Member*>& members, Cancellation& cancellation) {
  proto::CreateWorkerSessionRequest request = *session_;
  for (const Member& member : members_) {
    if (shares_devices_)
      request.mutable_cluster_device_attributes()->Add(member.devices.begin(), member.devices.end());
  }
  std::vector<WorkerClient::Request> requests;
  for (Member* member : members) {
    member->may_have_session = true;
    request.mutable_server_def()->set_job_name(*member->name.job);
    request.mutable_server_def()->set_task_index(*member->name.task);
    requests.push_back({member->task, EncodeMessage(request)});
  }
  for (const auto& reply : workers_->CallAll("CreateWorkerSession", requests, cancellation))
    ThrowIfError(reply.status);
}

void Roster::Remind() const {
  proto::DeregisterGraphRequest request;
  request.set_session_handle(session_->session_handle());
  request.set_create_worker_session_called(true);
  for (const Member& member : members_) {
    if (member.may_have_session) workers_->Notify("DeregisterGraph", {member.task, EncodeMessage(request)});
  }
}

void Roster::Leave() {
  proto::DeleteWorkerSessionRequest request;
  request.set_session_handle(session_->session_handle());
  for (Member& member : members_) {
    if (std::exchange(member.may_have_session, false)) {
      workers_->Notify("DeleteWorkerSession", {member.task, EncodeMessage(request)});
    }
  }
}

}  // namespace runnel
