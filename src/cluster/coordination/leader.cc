#include "cluster/coordination/leader.h"

#include <algorithm>

#include "base/hash.h"
#include "base/log.h"
#include "base/own_thread.h"

namespace runnel::coordination {
namespace {

constexpr Duration kDeviceExchangeTimeout = std::chrono::hours(1);
// A failure carries this id in its payload, so it is stock's.
constexpr char kRegistration[] = "[Init]Wait_for_all_tasks_to_register";
constexpr char kDeviceExchange[] = "device exchange";
constexpr char kShutdown[] = "shutdown";

std::vector<std::string> NamesOf(const Settings& settings) {
  std::vector<std::string> names;
  names.reserve(settings.tasks.size());
  for (const auto& [id, address] : settings.tasks) names.push_back(TaskName(id.first, id.second));
  return names;
}

template <class Response>
void ReplyWithIncarnation(ServerCall& call, uint64_t incarnation) {
  Response response;
  response.set_leader_incarnation(incarnation);
  call.Reply(EncodeMessage(response));
}

void SortUnique(std::vector<int>& numbers) {
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
}

Status ShutdownFailure(const Status& cause) {
  return AsCoordinationError(Internal("the tasks did not shut down together: ", cause.message()).status());
}

}  // namespace

Leader::Leader(Settings settings, std::shared_ptr<RpcClient> client, Leader* predecessor)
    : settings_(std::move(settings)),
      client_(std::move(client)),
      incarnation_(predecessor != nullptr ? predecessor->incarnation_ : RandomId()),
      barriers_(NamesOf(settings_), [this](int number) { return FailureOf(number); }),
      phases_(NamesOf(settings_), [this](int number) { return FailureOf(number); }) {
  for (const auto& [id, address] : settings_.tasks) {
    numbers_[id] = std::ssize(tasks_);
    Task& task = tasks_.emplace_back();
    task.id.set_job_name(id.first);
    task.id.set_task_id(id.second);
    task.name = NameOf(task.id);
    task.address = address;
    if (predecessor == nullptr) continue;
    const std::lock_guard lock(predecessor->mutex_);
    if (const auto number = predecessor->Find(task.id)) {
      static_cast<Standing&>(task) = predecessor->tasks_[*number];
      // The new timeout may be shorter than the task's present pace.
      if (task.state == proto::TASKSTATE_CONNECTED) task.heard = Clock::now();
    }
  }
  watcher_ = StartThread("runnel-leader", [this] { Watch(); });
}

Leader::~Leader() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  const Status reason =
      Aborted("the coordination service is stopping, or taking a new configuration").status();
  barriers_.FailAll(reason);
  phases_.FailAll(reason);
  for (const auto& entry : roll_calls_) {
    for (const auto& [number, call] : entry.second) call->Fail(AsCoordinationError(reason));
  }
  for (const Task& task : tasks_) {
    if (task.poll) task.poll->Fail(absl::CancelledError(reason.message()));
  }
  lock.unlock();
  alarm_.notify_one();
  watcher_.join();
}

void Leader::RegisterTask(const Call& call) {
  const auto request = TakeRequest<proto::RegisterTaskRequest>(*call);
  const std::lock_guard lock(mutex_);
  const int number = NumberOf(request.source_task());
  Task& task = tasks_[number];
  task.recoverable = request.source_task().recoverable();
  const bool may_return = settings_.allows_new_incarnation || task.recoverable;
  Status refusal;
  if (task.state == proto::TASKSTATE_CONNECTED) {
    if (task.incarnation != request.incarnation() && !may_return) {
      refusal = Aborted(task.name, " registered with a new incarnation, and so has restarted; restart the ",
                        "other tasks, or set allow_new_incarnation_to_reconnect")
                    .status();
    }
  } else if (task.state == proto::TASKSTATE_ERROR && !(may_return && absl::IsUnavailable(task.error))) {
    refusal = Aborted(task.name, " cannot register after its error (", task.error.message(),
                      "); call ResetTask first")
                  .status();
  } else if (settings_.registers_together && !all_registered_) {
    return RegisterTogether(number, request.incarnation(), call);
  }
  if (!refusal.ok()) {
    proto::CoordinationServiceError details;
    *details.mutable_source_task() = task.id;
    Fail(number, refusal);
    return call->Fail(AsCoordinationError(refusal, details));
  }
  if (task.state == proto::TASKSTATE_CONNECTED && task.incarnation != request.incarnation()) {
    LeaveBarriers(number, Cat(task.name, " restarted"));
  }
  Connect(number, request.incarnation());
  ReplyWithIncarnation<proto::RegisterTaskResponse>(*call, incarnation_);
}

void Leader::RegisterTogether(int number, uint64_t incarnation, const Call& call) {
  Barriers::Arrival arrival;
  arrival.id = kRegistration;
  arrival.task = number;
  arrival.timeout = settings_.register_timeout;
  arrival.done = [this, number, incarnation, call](const Status& result, int64_t) {
    // Stock's members would retry most other codes.
    const Status replaced = AlreadyExists(tasks_[number].name, " has asked to register again").status();
    if (!result.ok()) return call->Fail(absl::IsCancelled(result) ? AsCoordinationError(replaced) : result);
    Connect(number, incarnation);
    ReplyWithIncarnation<proto::RegisterTaskResponse>(*call, incarnation_);
  };
  arrival.on_end = [this](const Status& result, const std::vector<int>&) {
    all_registered_ = result.ok();
    if (!result.ok())
      FailEveryone(Internal("the tasks did not register together: ", result.message()).status());
  };
  // A task that comes back from an error must not be taken for one that will never arrive.
  tasks_[number].state = proto::TASKSTATE_DISCONNECTED;
  tasks_[number].error = {};
  Meet(phases_, std::move(arrival));
}

void Leader::Heartbeat(const Call& call) {
  const auto request = TakeRequest<proto::HeartbeatRequest>(*call);
  const std::lock_guard lock(mutex_);
  const int number = NumberOf(request.source_task());
  Task& task = tasks_[number];
  if (!task.error.ok()) {
    throw Aborted("the leader holds that ", task.name, " has failed (", task.error.message(),
                  "); reset it and register again");
  }
  Require(!HasLeft(task), task.name, " is not registered; if the leader restarted, register again");
  if (request.incarnation() != task.incarnation && !task.recoverable) {
    const Status error = Aborted(task.name, " sent a heartbeat with another incarnation than it registered; ",
                                 "see whether it restarted, or runs twice")
                             .status();
    Fail(number, error);
    throw Error(error);
  }
  if (request.incarnation() == task.incarnation && task.state == proto::TASKSTATE_CONNECTED) {
    task.heard = Clock::now();
  }
  ReplyWithIncarnation<proto::HeartbeatResponse>(*call, incarnation_);
}

void Leader::WaitForAllTasks(const Call& call) {
  auto request = TakeRequest<proto::WaitForAllTasksRequest>(*call);
  const std::lock_guard lock(mutex_);
  const int number = NumberOf(request.source_task());
  if (all_devices_) return call->Reply(*all_devices_);
  if (!tasks_[number].devices) {
    const size_t bytes = device_list_bytes_ + request.device_info().SpaceUsedLong();
    if (bytes > kMaxDeviceListBytes) {
      throw ResourceExhausted("the devices of ", tasks_[number].name, " take the cluster's list past ",
                              kMaxDeviceListBytes >> 20, " MiB; list fewer");
    }
    device_list_bytes_ = bytes;
    tasks_[number].devices = std::move(*request.mutable_device_info());
  }
  Barriers::Arrival arrival;
  arrival.id = kDeviceExchange;
  arrival.task = number;
  arrival.timeout = kDeviceExchangeTimeout;
  arrival.done = [this, call](const Status& result, int64_t) {
    result.ok() ? call->Reply(AllDevices()) : call->Fail(result);
  };
  Meet(phases_, std::move(arrival));
}

const grpc::ByteBuffer& Leader::AllDevices() {
  if (all_devices_) return *all_devices_;
  proto::WaitForAllTasksResponse response;
  for (Task& task : tasks_) {
    if (task.devices) response.mutable_device_info()->MergeFrom(*task.devices);
    task.devices.reset();
  }
  return all_devices_.emplace(EncodeMessage(response));
}

void Leader::ShutdownTask(const Call& call) {
  const auto request = TakeRequest<proto::ShutdownTaskRequest>(*call);
  const std::lock_guard lock(mutex_);
  const int number = NumberOf(request.source_task());
  const Task& task = tasks_[number];
  if (settings_.shutdown_timeout == Duration::zero() || task.recoverable ||
      task.state == proto::TASKSTATE_DISCONNECTED) {
    Disconnect(number);
    return ReplyEmpty(*call);
  }
  Barriers::Arrival arrival;
  arrival.id = kShutdown;
  arrival.task = number;
  arrival.timeout = settings_.shutdown_timeout;
  if (std::ranges::any_of(tasks_, &Task::recoverable)) {
    for (int other = 0; other < std::ssize(tasks_); ++other) {
      if (!tasks_[other].recoverable) arrival.members.push_back(other);
    }
  }
  arrival.done = [call](const Status& result, int64_t) {
    result.ok() ? ReplyEmpty(*call) : call->Fail(ShutdownFailure(result));
  };
  arrival.on_end = [this](const Status& result, const std::vector<int>& absent) {
    if (!result.ok()) {
      Propagate(ShutdownFailure(result), absent, false);
      return FailEveryone(ShutdownFailure(result));
    }
    for (int other = 0; other < std::ssize(tasks_); ++other) {
      if (!tasks_[other].recoverable && tasks_[other].state != proto::TASKSTATE_DISCONNECTED)
        Disconnect(other);
    }
  };
  Meet(phases_, std::move(arrival));
}

void Leader::ResetTask(const Call& call) {
  const auto request = TakeRequest<proto::ResetTaskRequest>(*call);
  const std::lock_guard lock(mutex_);
  Disconnect(NumberOf(request.source_task()));
  ReplyEmpty(*call);
}

void Leader::ReportErrorToService(const Call& call) {
  const auto request = TakeRequest<proto::ReportErrorToServiceRequest>(*call);
  const Status error = ReportedError(request.error_code(), request.error_message());
  const std::lock_guard lock(mutex_);
  const int number = NumberOf(request.error_origin());
  if (tasks_[number].state != proto::TASKSTATE_CONNECTED) {
    throw FailedPrecondition(tasks_[number].name, " is not connected, or has an error already; reset it and ",
                             "register again");
  }
  Fail(number, error, true);
  ReplyEmpty(*call);
}

void Leader::PollForError(const Call& call) {
  const auto request = TakeRequest<proto::PollForErrorRequest>(*call);
  if (!settings_.polls_for_errors) {
    throw Internal("this leader sends errors to its members; to poll for them, give it ",
                   "poll_for_error_from_service_at_startup");
  }
  const std::lock_guard lock(mutex_);
  Task& task = tasks_[NumberOf(request.source_task())];
  if (HasLeft(task)) throw FailedPrecondition(task.name, " is not registered; register before polling");
  // The poll was overtaken by its task's goodbye.
  if (task.state == proto::TASKSTATE_DISCONNECTED) throw Cancelled(task.name, " has disconnected");
  if (!task.error.ok()) throw FailedPrecondition(task.name, " has failed already: ", task.error.message());
  if (!task.news.ok()) return call->Fail(task.news);
  if (const Call earlier = std::exchange(task.poll, call)) {
    earlier->Fail(AsCoordinationError(Cancelled(task.name, " is polling again").status()));
  }
}

void Leader::GetTaskState(const Call& call) {
  const auto request = TakeRequest<proto::GetTaskStateRequest>(*call);
  Require(request.source_task_size() <= kMaxTasks, "GetTaskState names ", request.source_task_size(),
          " tasks; name at most ", kMaxTasks);
  proto::GetTaskStateResponse response;
  const std::lock_guard lock(mutex_);
  for (const proto::CoordinatedTask& id : request.source_task()) {
    const Task& task = tasks_[NumberOf(id)];
    proto::CoordinatedTaskStateInfo& info = *response.add_task_state();
    *info.mutable_task() = id;
    info.set_state(task.state);
    if (task.error.ok()) continue;
    info.set_error_code(task.error.raw_code());
    info.set_error_message(WireMessage(task.error));
    *info.mutable_error_payload()->mutable_source_task() = id;
  }
  call->Reply(EncodeMessage(response));
}

void Leader::GetAliveTasks(const Call& call) {
  const auto request = TakeRequest<proto::GetAliveTasksRequest>(*call);
  const std::lock_guard lock(mutex_);
  const int caller = NumberOf(request.requesting_task());
  std::vector<int> members;
  for (const proto::CoordinatedTask& id : request.tasks()) {
    if (const auto number = Find(id)) members.push_back(*number);
  }
  SortUnique(members);
  Require(std::ranges::binary_search(members, caller), tasks_[caller].name,
          " is not among the tasks of its own GetAliveTasks; add it");
  if (roll_calls_.size() >= kMaxOpenBarriers) AnswerRollCalls();
  if (roll_calls_.size() >= kMaxOpenBarriers && !roll_calls_.contains(members)) {
    throw ResourceExhausted("GetAliveTasks already waits for ", kMaxOpenBarriers,
                            " sets of tasks; ask later");
  }
  if (const Call earlier = std::exchange(roll_calls_[members][caller], call)) {
    earlier->Fail(AsCoordinationError(Cancelled(tasks_[caller].name, " has asked again").status()));
  }
  AnswerRollCalls();
}

void Leader::AnswerRollCalls() {
  for (auto entry = roll_calls_.begin(); entry != roll_calls_.end();) {
    std::map<int, Call>& calls = entry->second;
    std::erase_if(calls, [](const auto& waiting) { return waiting.second->cancellation.cancelled(); });
    const auto is_alive = [&](int number) { return tasks_[number].state == proto::TASKSTATE_CONNECTED; };
    const auto is_awaited = [&](int number) { return is_alive(number) && !calls.contains(number); };
    if (!calls.empty() && std::ranges::any_of(entry->first, is_awaited)) {
      ++entry;
      continue;
    }
    proto::GetAliveTasksResponse response;
    for (const int number : entry->first) {
      if (is_alive(number)) *response.add_alive_tasks() = tasks_[number].id;
    }
    const grpc::ByteBuffer bytes = EncodeMessage(response);
    for (const auto& waiting : calls) waiting.second->Reply(bytes);
    entry = roll_calls_.erase(entry);
  }
}

void Leader::Barrier(const Call& call) {
  const auto request = TakeRequest<proto::BarrierRequest>(*call);
  Barriers::Arrival arrival;
  arrival.id = request.barrier_id();
  arrival.counter = request.counter();
  arrival.recoverable = request.source_task().recoverable();
  arrival.timeout = ToDuration(request.barrier_timeout_in_ms());
  arrival.done = [call](const Status& result, int64_t counter) {
    proto::BarrierResponse response;
    response.set_counter(counter);
    result.ok() ? call->Reply(EncodeMessage(response)) : call->Fail(result);
  };
  const std::lock_guard lock(mutex_);
  arrival.fault = Capture([&] {
    for (const proto::CoordinatedTask& id : request.tasks()) arrival.members.push_back(NumberOf(id));
    arrival.task = NumberOf(request.source_task());
    Require(request.tasks().empty() || std::ranges::count(arrival.members, arrival.task) > 0,
            tasks_[arrival.task].name, " is not among the tasks of the barrier '", arrival.id, "'; add it");
  });
  SortUnique(arrival.members);
  if (arrival.members.size() == tasks_.size()) arrival.members.clear();
  Meet(barriers_, std::move(arrival));
}

void Leader::CancelBarrier(const Call& call) {
  const auto request = TakeRequest<proto::CancelBarrierRequest>(*call);
  const std::lock_guard lock(mutex_);
  const Status status =
      barriers_.Cancel(request.barrier_id(), request.counter(), NameOf(request.source_task()));
  status.ok() ? ReplyEmpty(*call) : call->Fail(status);
}

void Leader::Meet(Barriers& barriers, Barriers::Arrival arrival) {
  // A phase may come round again, for a later client.
  if (&barriers == &phases_) phases_.Forget(arrival.id);
  if (Clock::now() + arrival.timeout < next_check_) alarm_.notify_one();
  barriers.Arrive(std::move(arrival));
}

std::optional<int> Leader::Find(const proto::CoordinatedTask& id) const {
  const auto found = numbers_.find({id.job_name(), id.task_id()});
  return found == numbers_.end() ? std::nullopt : std::optional(found->second);
}

int Leader::NumberOf(const proto::CoordinatedTask& id) const {
  if (const auto number = Find(id)) return *number;
  throw InvalidArgument(NameOf(id), " is not a task that ", settings_.leader,
                        " coordinates; add it to the leader's cluster or coordinated_job_list");
}

// A task's last calls may still be on their way when it disconnects.
bool Leader::HasLeft(const Task& task) const {
  return task.state == proto::TASKSTATE_DISCONNECTED &&
         task.heard + settings_.heartbeat_timeout < Clock::now();
}

Status Leader::FailureOf(int number) const {
  return tasks_[number].recoverable ? Status() : tasks_[number].error;
}

void Leader::Connect(int number, uint64_t incarnation) {
  Task& task = tasks_[number];
  if (task.state != proto::TASKSTATE_CONNECTED || task.incarnation != incarnation) {
    LogInfo(Cat(task.name, " has registered with this coordination leader"));
  }
  task.state = proto::TASKSTATE_CONNECTED;
  task.error = task.news = {};
  task.incarnation = incarnation;
  task.heard = Clock::now();
}

void Leader::Disconnect(int number) {
  Task& task = tasks_[number];
  if (task.state == proto::TASKSTATE_DISCONNECTED) {
    throw FailedPrecondition(task.name, " is disconnected already; register it first");
  }
  task.state = proto::TASKSTATE_DISCONNECTED;
  task.error = {};
  task.heard = Clock::now();
  const std::string event = Cat(task.name, " has disconnected");
  LogInfo(event + " from this coordination leader");
  if (const Call poll = std::move(task.poll)) poll->Fail(AsCoordinationError(absl::CancelledError(event)));
  LeaveBarriers(number, event);
}

void Leader::SetError(int number, const Status& error) {
  Task& task = tasks_[number];
  if (task.state == proto::TASKSTATE_ERROR) return;
  task.state = proto::TASKSTATE_ERROR;
  task.error = error;
  LeaveBarriers(number, Cat(task.name, " has failed: ", error.message()));
}

void Leader::LeaveBarriers(int number, const std::string& reason) {
  for (Barriers* barriers : {&barriers_, &phases_}) {
    tasks_[number].recoverable ? barriers->Withdraw(number, reason) : barriers->FailThoseOf(number, reason);
  }
  AnswerRollCalls();
}

void Leader::Fail(int number, const Status& error, bool is_reported) {
  if (tasks_[number].state == proto::TASKSTATE_ERROR) return;
  LogWarning(Cat(tasks_[number].name, " has failed: ", error.message()));
  SetError(number, error);
  Propagate(error, {number}, is_reported);
}

void Leader::FailEveryone(const Status& error) {
  if (stopped_) return;
  LogWarning(ToStd(error.message()));
  for (int number = 0; number < std::ssize(tasks_); ++number) SetError(number, error);
}

void Leader::Propagate(const Status& error, const std::vector<int>& sources, bool is_reported) {
  const auto source = std::ranges::find_if(sources, [&](int number) {
    return !tasks_[number].recoverable && !settings_.recoverable_jobs.contains(tasks_[number].id.job_name());
  });
  if (source == sources.end() || stopped_) return;
  proto::ReportErrorToTaskRequest report;
  report.set_error_code(error.raw_code());
  report.set_error_message(WireMessage(error));
  report.mutable_error_payload()->set_is_reported_error(is_reported);
  *report.mutable_error_payload()->mutable_source_task() = tasks_[*source].id;
  const grpc::ByteBuffer bytes = EncodeMessage(report);
  const Status news = AsCoordinationError(error, report.error_payload());

  for (Task& task : tasks_) {
    if (settings_.polls_for_errors) {
      task.news.Update(news);
      if (const Call poll = std::move(task.poll)) poll->Fail(news);
    } else if (task.state == proto::TASKSTATE_CONNECTED && !task.address.empty()) {
      // The stock tasks of a single client refuse reports, and a task that is down will miss its heartbeats.
      client_->Call(task.address, Cat(kService, "ReportErrorToTask"), bytes);
    }
  }
}

void Leader::Watch() {
  std::unique_lock lock(mutex_);
  while (!stopped_) {
    const auto now = Clock::now();
    next_check_ = now + settings_.heartbeat_timeout;
    std::vector<int> silent;
    for (int number = 0; number < std::ssize(tasks_); ++number) {
      if (tasks_[number].state != proto::TASKSTATE_CONNECTED) continue;
      const auto due = tasks_[number].heard + settings_.heartbeat_timeout;
      due <= now ? silent.push_back(number) : void(next_check_ = std::min(next_check_, due));
    }
    for (const int number : silent) {
      Fail(number,
           Unavailable(tasks_[number].name, " sent no heartbeat for ", settings_.heartbeat_timeout.count(),
                       " ms; see its log for a crash, or raise heartbeat_timeout_in_ms")
               .status());
    }
    for (Barriers* barriers : {&barriers_, &phases_}) {
      barriers->Expire(now);
      next_check_ = std::min(next_check_, barriers->NextDeadline());
    }
    alarm_.wait_until(lock, next_check_);
  }
}

}  // namespace runnel::coordination
