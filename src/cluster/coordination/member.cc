#include "cluster/coordination/member.h"

#include <algorithm>

#include "base/hash.h"
#include "base/log.h"
#include "base/own_thread.h"
#include "cluster/transport/rpc_message.h"
#include "proto/cluster.pb.h"

namespace runnel::coordination {
namespace {

constexpr int kHeartbeatsPerTimeout = 3;
constexpr Duration kLongestRetryPause(500);
// How long after a timeout of its own the leader has to say what went wrong.
constexpr Duration kLeaderGrace(2000);
// A leader that does not know the task may be about to get the same client's configuration.
constexpr Duration kReconfigurationGrace(2000);

Status Stopping() { return Unavailable("this task is shutting down").status(); }

bool IsNetworkFailure(const Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) || absl::IsCancelled(status) ||
         absl::IsUnknown(status);
}

std::string DeviceNames(const proto::DeviceInfo& devices) {
  std::string names;
  for (const auto& packed : devices.device()) {
    proto::DeviceAttributes device;
    if (device.ParseFromString(packed.value())) names += Cat(" ", device.name());
  }
  return names;
}

}  // namespace

struct Member::Question {
  Cancellation cancellation;
  bool is_answered = false;
  Status status;
  grpc::ByteBuffer reply;
};

Member::Member(const Settings& settings, std::shared_ptr<RpcClient> client)
    : client_(std::move(client)),
      leader_(settings.leader),
      leader_address_(settings.leader_address),
      incarnation_(RandomId()) {
  task_.set_job_name(settings.self.first);
  task_.set_task_id(settings.self.second);
}

Member::Membership Member::Join(Application application) {
  const Lock lock(mutex_);
  if (stopped_) throw Error(Stopping());
  if (!running_) RunOnOwnThread([self = shared_from_this()] { self->Run(); });
  running_ = true;
  const uint64_t id = ++joins_;
  memberships_[id] = std::move(application.on_error);
  applicants_.push_back({std::move(application), {}});
  changed_.notify_all();
  const auto leave = [self = shared_from_this(), id](void*) {
    Lock held(self->mutex_);
    // The callback may own anything, so it is destroyed without the lock.
    const auto ended = self->memberships_.extract(id);
    held.unlock();
    self->changed_.notify_all();
  };
  return {std::shared_ptr<void>(this, leave), applicants_.back().registered.get_future()};
}

void Member::Report(const Status& error) {
  Lock lock(mutex_);
  if (stopped_) return;
  const auto memberships = memberships_;
  lock.unlock();
  LogWarning(Cat("coordination error ", absl::StatusCodeToString(error.code()), ": ", error.message()));
  for (const auto& [id, on_error] : memberships) {
    if (on_error) on_error(AsCoordinationError(error));
  }
}

void Member::Stop() {
  Lock lock(mutex_);
  if (!std::exchange(stopped_, true)) abandoned_ = !memberships_.empty();
  changed_.notify_all();
  changed_.wait(lock, [&] { return !running_; });
}

void Member::Run() {
  Lock lock(mutex_);
  const auto unlocked = [&](auto step) {
    lock.unlock();
    step();
    lock.lock();
  };
  const auto has_news = [&] { return !applicants_.empty() || memberships_.empty() || stopped_; };
  while (true) {
    if (!applicants_.empty()) {
      unlocked([this, applicants = std::exchange(applicants_, {})]() mutable {
        for (Applicant& applicant : applicants) Admit(applicant);
      });
    } else if (memberships_.empty() || stopped_) {
      if (!is_registered_) break;
      unlocked([this, is_due = !abandoned_ && !settings_.leaves_silently] {
        Drop(poll_);
        Drop(exchange_);
        if (is_due) SayGoodbye();
        is_registered_ = false;
      });
    } else if (!is_registered_) {
      changed_.wait(lock, has_news);
    } else if (!changed_.wait_until(lock, next_heartbeat_, has_news)) {
      unlocked([this] { SendHeartbeat(); });
    }
  }
  running_ = false;
  changed_.notify_all();
}

void Member::Admit(Applicant& applicant) {
  const Application& application = applicant.application;
  Status status = Register(application.settings);
  if (status.ok()) {
    settings_ = application.settings;
    // An earlier membership's configuration may be the one that the leader keeps.
    pace_ = std::clamp(settings_.heartbeat_timeout / kHeartbeatsPerTimeout, Duration(1), pace_);
    last_heard_ = Clock::now();
    next_heartbeat_ = last_heard_ + pace_;
    is_cut_off_ = false;
    if (!std::exchange(is_registered_, true)) LogInfo(Cat(NameOf(task_), " is coordinated by ", leader_));
    if (settings_.polls_for_errors) PollForError();
    if (application.devices) ExchangeDevices(*application.devices, application.fetches_devices);
  } else {
    status = WithPrefix(status, Cat(NameOf(task_), " cannot register with the coordination leader ", leader_,
                                    " at ", leader_address_));
    LogWarning(ToStd(status.message()));
  }
  applicant.registered.set_value(status);
}

Status Member::Register(const Settings& settings) {
  proto::RegisterTaskRequest request;
  *request.mutable_source_task() = task_;
  request.set_incarnation(incarnation_);
  const auto start = Clock::now();
  const auto deadline = start + settings.register_timeout;
  bool may_reset = is_registered_ || settings.allows_new_incarnation;
  for (Duration pause(5);; pause = std::min(2 * pause, kLongestRetryPause)) {
    proto::RegisterTaskResponse response;
    Status status = Ask("RegisterTask", request, &response, deadline + kLeaderGrace);
    if (status.ok()) {
      leader_incarnation_ = response.leader_incarnation();
      return status;
    }
    if (absl::IsAborted(status) && std::exchange(may_reset, false)) {
      proto::ResetTaskRequest reset;
      *reset.mutable_source_task() = task_;
      if (Ask("ResetTask", reset, nullptr, deadline + kLeaderGrace).ok()) continue;
    }
    // INTERNAL is a leader whose service has not started, and ABORTED one that is yet to restart.
    const bool may_pass = absl::IsInvalidArgument(status)
                              ? Clock::now() < start + kReconfigurationGrace
                              : absl::IsInternal(status) || absl::IsAborted(status) ||
                                    (IsNetworkFailure(status) && !absl::IsDeadlineExceeded(status));
    if (!may_pass || Clock::now() + pause > deadline) return status;
    Lock lock(mutex_);
    if (changed_.wait_for(lock, pause, [&] { return stopped_; })) return Stopping();
  }
}

void Member::PollForError() {
  proto::PollForErrorRequest request;
  *request.mutable_source_task() = task_;
  Drop(poll_);
  poll_ = Send("PollForError", request, [this](const Question& answer) {
    if (!answer.status.ok() && !absl::IsCancelled(answer.status)) Report(answer.status);
  });
}

void Member::ExchangeDevices(const proto::DeviceInfo& devices, bool fetches) {
  proto::WaitForAllTasksRequest request;
  *request.mutable_source_task() = task_;
  *request.mutable_device_info() = devices;
  exchange_ = Send("WaitForAllTasks", request, [this, fetches](Question& answer) {
    if (!fetches || answer.cancellation.cancelled()) return;
    const Status status = Capture([&] {
      ThrowIfError(answer.status);
      const auto response = Decoded<proto::WaitForAllTasksResponse>(answer.reply);
      LogInfo(Cat("the cluster's devices are", DeviceNames(response.device_info())));
    });
    if (!status.ok()) Report(WithPrefix(status, "the tasks did not exchange their devices"));
  });
}

void Member::SendHeartbeat() {
  proto::HeartbeatRequest request;
  *request.mutable_source_task() = task_;
  request.set_incarnation(incarnation_);
  proto::HeartbeatResponse response;
  const auto start = Clock::now();
  next_heartbeat_ = start + pace_;
  Status status = Ask("Heartbeat", request, &response, start + settings_.heartbeat_timeout);
  if (status.ok() && response.leader_incarnation() != leader_incarnation_) {
    status = Aborted("it has restarted; restart this task too").status();
  }
  if (status.ok()) {
    last_heard_ = Clock::now();
    is_cut_off_ = false;
  } else if (!IsNetworkFailure(status) || Clock::now() > last_heard_ + settings_.heartbeat_timeout) {
    if (std::exchange(is_cut_off_, true)) return;
    Report(
        WithPrefix(status, Cat("a heartbeat to the leader ", leader_, " at ", leader_address_, " failed")));
  }
}

void Member::SayGoodbye() {
  proto::ShutdownTaskRequest request;
  *request.mutable_source_task() = task_;
  auto goodbye = Send("ShutdownTask", request);
  const auto deadline = Clock::now() + settings_.shutdown_timeout + kLeaderGrace;
  proto::HeartbeatRequest heartbeat;
  *heartbeat.mutable_source_task() = task_;
  heartbeat.set_incarnation(incarnation_);
  // The leader would take a silent wait at its shutdown barrier for a crash.
  Lock lock(mutex_);
  while (Clock::now() < deadline && !changed_.wait_until(lock, std::min(deadline, Clock::now() + pace_),
                                                         [&] { return goodbye->is_answered; })) {
    lock.unlock();
    Send("Heartbeat", heartbeat);
    lock.lock();
  }
  const Status status =
      goodbye->is_answered ? goodbye->status : DeadlineExceeded("it does not answer").status();
  lock.unlock();
  Drop(goodbye);
  if (!status.ok())
    LogWarning(Cat("leaving the coordination leader ", leader_, " failed: ", status.message()));
}

std::shared_ptr<Member::Question> Member::Send(const char* method,
                                               const google::protobuf::MessageLite& request,
                                               std::function<void(Question&)> on_answer) {
  auto question = std::make_shared<Question>();
  client_->Call(leader_address_, Cat(kService, method), EncodeMessage(request), &question->cancellation,
                [self = shared_from_this(), question, on_answer = std::move(on_answer)](
                    Status status, grpc::ByteBuffer& reply) {
                  Lock lock(self->mutex_);
                  question->status = std::move(status);
                  question->reply.Swap(&reply);
                  question->is_answered = true;
                  lock.unlock();
                  self->changed_.notify_all();
                  if (on_answer) on_answer(*question);
                });
  return question;
}

Status Member::Ask(const char* method, const google::protobuf::MessageLite& request,
                   google::protobuf::MessageLite* response, Clock::time_point deadline) {
  auto question = Send(method, request);
  Lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return question->is_answered || stopped_; });
  if (!question->is_answered) {
    Status status = stopped_ ? Stopping() : DeadlineExceeded("it does not answer; see its log").status();
    lock.unlock();
    Drop(question);
    return status;
  }
  if (!question->status.ok() || response == nullptr) return question->status;
  return Capture([&] { DecodeMessage(question->reply, *response); });
}

void Member::Drop(std::shared_ptr<Question>& question) {
  if (const auto dropped = std::move(question)) dropped->cancellation.Cancel(absl::CancelledError());
}

}  // namespace runnel::coordination
