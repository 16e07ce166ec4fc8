#include "cluster/master/master_service.h"

#include "base/log.h"
#include "formats/graph_proto.h"

namespace runnel {
namespace {

std::vector<std::string> Names(const google::protobuf::RepeatedPtrField<std::string>& names) {
  return {names.begin(), names.end()};
}

void FailRunStep(ServerCall& call, const Status& status, bool in_body) {
  FailStep<proto::RunStepResponse>(call, status, in_body);
}

StepDone AnswerRunStep(const Call& call, std::shared_ptr<const RegisteredStep> step, bool in_body) {
  return [call, step = std::move(step), in_body](Status status, StepResult result) {
    status = ReplyIfOk(*call, status, [&] {
      proto::RunStepResponse response;
      response.mutable_metadata()->Swap(&result.metadata);
      MessageWriter reply(response);
      for (size_t index = 0; index < result.fetched.size(); ++index) {
        const Tensor value = std::move(result.fetched[index]);
        if (value.has_value())
          reply.AddTensor(proto::RunStepResponse::kTensorFieldNumber, step->request.fetches[index], value);
      }
      return reply.Finish();
    });
    if (!status.ok()) FailRunStep(*call, status, in_body);
  };
}

StepDone AnswerRunCallable(const Call& call) {
  return [call](Status status, StepResult result) {
    status = ReplyIfOk(*call, status, [&] {
      proto::RunCallableResponse response;
      response.mutable_metadata()->Swap(&result.metadata);
      MessageWriter reply(response);
      for (const Tensor& value : result.fetched)
        reply.AddTensor(proto::RunCallableResponse::kFetchFieldNumber, value);
      return reply.Finish();
    });
    if (!status.ok()) call->Fail(status);
  };
}

}  // namespace

void MasterService::AddMethods(RpcServer::Methods& methods) {
  const auto add = [&](std::string_view name, Runs where, void (MasterService::*method)(const Call&)) {
    methods[Cat(kMasterService, name)] = MakeHandler(shared_from_this(), method, where);
  };
  add("CreateSession", Runs::kOnOwnThread, &MasterService::CreateSession);
  add("ExtendSession", Runs::kOnOwnThread, &MasterService::ExtendSession);
  add("PartialRunSetup", Runs::kOnOwnThread, &MasterService::PartialRunSetup);
  add("RunStep", Runs::kOnPool, &MasterService::RunStep);
  add("CloseSession", Runs::kOnOwnThread, &MasterService::CloseSession);
  add("ListDevices", Runs::kOnOwnThread, &MasterService::ListDevices);
  add("Reset", Runs::kOnOwnThread, &MasterService::Reset);
  add("MakeCallable", Runs::kOnOwnThread, &MasterService::MakeCallable);
  add("RunCallable", Runs::kOnPool, &MasterService::RunCallable);
  add("ReleaseCallable", Runs::kOnLoop, &MasterService::ReleaseCallable);
}

std::shared_ptr<MasterSession> MasterService::FindSession(ServerCall& call, const std::string& handle) {
  const std::lock_guard lock(mutex_);
  if (const auto found = sessions_.find(handle); found != sessions_.end()) {
    found->second.idleness.Use(call.caller);
    call.subject = found->second.session;
    return found->second.session;
  }
  throw Aborted("session '", handle, "' is not found on ", host_.cluster.task(),
                ": it was closed or reset, its client was away for too long, or the task restarted; create a "
                "new session");
}

void MasterService::ExpireIdle(std::chrono::duration<double> limit) {
  std::vector<std::shared_ptr<MasterSession>> idle;
  std::vector<std::shared_ptr<MasterSession>> kept;
  std::unique_lock lock(mutex_);
  for (auto next = sessions_.begin(); next != sessions_.end();) {
    Entry& entry = next->second;
    const bool has_expired = entry.idleness.HasLasted(limit, entry.session.use_count() > 1);
    (has_expired ? idle : kept).push_back(entry.session);
    next = has_expired ? sessions_.erase(next) : std::next(next);
  }
  lock.unlock();
  for (const auto& session : kept) session->RemindTasks();
  for (const auto& session : idle) {
    LogInfo(
        Cat("session ", session->handle(), " has had no client for ", limit.count(), " s, and is closed"));
    session->Close();
  }
}

void MasterService::RefuseRepeat(int64_t request_id) {
  const std::lock_guard lock(mutex_);
  if (request_id != 0 && !requests_.Add(request_id)) throw RepeatedRequest(request_id);
}

void MasterService::CreateSession(const Call& call) {
  auto request = TakeRequest<proto::CreateSessionRequest>(*call);
  const auto session = std::make_shared<MasterSession>(host_, request.config(), request.target());
  proto::CreateSessionResponse response;
  response.set_session_handle(session->handle());
  Status status = Capture([&] {
    response.set_graph_version(
        session->Extend(TakeGraphFromProto(*request.mutable_graph_def()), -1, session->Limit(call)));
  });
  // A client that has left would never close it.
  if (call->cancellation.cancelled()) status.Update(call->cancellation.reason());
  if (!status.ok()) {
    session->Close();
    return call->Fail(status);
  }
  std::unique_lock lock(mutex_);
  (sessions_[session->handle()] = {session}).idleness.Use(call->caller);
  lock.unlock();
  call->Reply(EncodeMessage(response));
}

void MasterService::ExtendSession(const Call& call) {
  auto request = TakeRequest<proto::ExtendSessionRequest>(*call);
  const auto session = FindSession(*call, request.session_handle());
  proto::ExtendSessionResponse response;
  response.set_new_graph_version(session->Extend(TakeGraphFromProto(*request.mutable_graph_def()),
                                                 request.current_graph_version(), session->Limit(call)));
  call->Reply(EncodeMessage(response));
}

void MasterService::PartialRunSetup(const Call& call) {
  const auto request = TakeRequest<proto::PartialRunSetupRequest>(*call);
  RefuseRepeat(request.request_id());
  const auto session = FindSession(*call, request.session_handle());
  const StepRequest step{
      Names(request.feed()), Names(request.fetch()), Names(request.target()), {}, false, true};
  proto::PartialRunSetupResponse response;
  response.set_partial_run_handle(session->AddPartialRun(session->Prepare(step, {}, *session->Limit(call))));
  call->Reply(EncodeMessage(response));
}

void MasterService::RunStep(const Call& call) {
  proto::RunStepRequest request;
  ReceivedTensors fed(call->request, request, proto::RunStepRequest::kFeedFieldNumber,
                      ReceivedTensors::kNamed);
  call->request.Clear();
  const Status status = Capture([&] { StartStep(call, request, fed); });
  if (!status.ok()) FailRunStep(*call, status, request.store_errors_in_response_body());
}

void MasterService::StartStep(const Call& call, const proto::RunStepRequest& request, ReceivedTensors& fed) {
  RefuseRepeat(request.request_id());
  const auto session = FindSession(*call, request.session_handle());
  const proto::RunOptions& options = request.options();
  const bool in_body = request.store_errors_in_response_body();
  const std::shared_ptr<Cancellation> limit = session->Limit(call, options.timeout_in_ms());
  StepRequest names{{}, Names(request.fetch()), Names(request.target())};
  std::vector<Tensor> feeds;
  names.collective_graph_key = options.experimental().collective_graph_key();
  for (NamedTensor& feed : fed.Take("the tensor fed as")) {
    names.feeds.push_back(std::move(feed.name));
    feeds.push_back(std::move(feed.value));
  }

  if (const std::string& handle = request.partial_run_handle(); !handle.empty()) {
    StepCall next = session->FindPartialRun(handle)->Next(names, std::move(feeds));
    auto done = [session, handle, is_last = next.is_last, answer = AnswerRunStep(call, next.step, in_body)](
                    Status status, StepResult result) {
      if (is_last || !status.ok()) session->RemovePartialRun(handle);
      answer(std::move(status), std::move(result));
    };
    return RunParts(host_.workers, std::move(next), limit, std::move(done));
  }
  const auto warm = session->FindStep(names, options.debug_options());
  if (warm != nullptr && !MasterSession::RunWaits(options)) {
    return session->Run(warm, std::move(feeds), options, limit, AnswerRunStep(call, warm, in_body));
  }
  RunOnOwnThread(
      [call, session, options, in_body, limit, names = std::move(names), feeds = std::move(feeds)]() mutable {
        const Status status = Capture([&] {
          const auto step = session->Prepare(names, options.debug_options(), *limit);
          session->Run(step, std::move(feeds), options, limit, AnswerRunStep(call, step, in_body));
        });
        if (!status.ok()) FailRunStep(*call, status, in_body);
      });
}

void MasterService::CloseSession(const Call& call) {
  const auto session = FindSession(*call, TakeRequest<proto::CloseSessionRequest>(*call).session_handle());
  std::unique_lock lock(mutex_);
  sessions_.erase(session->handle());
  lock.unlock();
  session->Close();
  ReplyEmpty(*call);
}

void MasterService::ListDevices(const Call& call) {
  const std::string handle = TakeRequest<proto::ListDevicesRequest>(*call).session_handle();
  std::vector<proto::DeviceAttributes> devices;
  if (handle.empty()) {
    Roster roster(host_.workers, host_.cluster, {});
    roster.JoinAll(call->cancellation);
    devices = roster.Devices();
  } else {
    std::shared_ptr<MasterSession> session;
    const Status found = Capture([&] { session = FindSession(*call, handle); });
    Require(found.ok(), found.message());
    devices = session->ListDevices(*session->Limit(call));
  }
  proto::ListDevicesResponse response;
  for (const proto::DeviceAttributes& device : devices) {
    const bool is_local = TaskOfDevice(device.name()) == TaskOfDevice(devices[0].name());
    *(is_local ? response.add_local_device() : response.add_remote_device()) = device;
  }
  call->Reply(EncodeMessage(response));
}

void MasterService::Reset(const Call& call) {
  const auto request = TakeRequest<proto::ResetRequest>(*call);
  const Roster roster(host_.workers, host_.cluster, request.device_filters());
  std::unique_lock lock(mutex_);
  const auto sessions = std::exchange(sessions_, {});
  lock.unlock();
  for (const auto& entry : sessions) entry.second.session->Close();

  proto::CleanupAllRequest cleanup;
  *cleanup.mutable_container() = request.container();
  std::vector<WorkerClient::Request> requests;
  for (const TaskAddress& task : roster.tasks()) requests.push_back({task, EncodeMessage(cleanup)});
  for (const auto& reply : host_.workers->CallAll("CleanupAll", requests, call->cancellation))
    ThrowIfError(reply.status);
  ReplyEmpty(*call);
}

void MasterService::MakeCallable(const Call& call) {
  const auto request = TakeRequest<proto::MakeCallableRequest>(*call);
  RefuseRepeat(request.request_id());
  const auto session = FindSession(*call, request.session_handle());
  const proto::CallableOptions& options = request.options();
  if (!options.feed_devices().empty() || !options.fetch_devices().empty()) {
    throw Unimplemented(
        "a remote session's tensors travel through host memory; leave out feed_devices and fetch_devices");
  }
  StepRequest step{Names(options.feed()), Names(options.fetch()), Names(options.target())};
  for (const auto& connection : options.tensor_connection()) {
    step.connections.emplace_back(connection.from_tensor(), connection.to_tensor());
  }
  const proto::RunOptions& run_options = options.run_options();
  step.collective_graph_key = run_options.experimental().collective_graph_key();
  const auto limit = session->Limit(call, run_options.timeout_in_ms());
  proto::MakeCallableResponse response;
  response.set_handle(
      session->AddCallable({session->Prepare(step, run_options.debug_options(), *limit), run_options}));
  call->Reply(EncodeMessage(response));
}

void MasterService::RunCallable(const Call& call) {
  proto::RunCallableRequest request;
  ReceivedTensors fed(call->request, request, proto::RunCallableRequest::kFeedFieldNumber,
                      ReceivedTensors::kUnnamed);
  call->request.Clear();
  RefuseRepeat(request.request_id());
  const auto session = FindSession(*call, request.session_handle());
  const auto callable = session->FindCallable(request.handle());
  std::vector<Tensor> feeds;
  for (NamedTensor& feed : fed.Take("the tensor fed as")) feeds.push_back(std::move(feed.value));
  auto run = [call, session, callable, feeds = std::move(feeds)]() mutable {
    session->Run(callable->step, std::move(feeds), callable->options,
                 session->Limit(call, callable->options.timeout_in_ms()), AnswerRunCallable(call));
  };
  MasterSession::RunWaits(callable->options) ? WorkOn(call, Runs::kOnOwnThread, std::move(run)) : run();
}

void MasterService::ReleaseCallable(const Call& call) {
  const auto request = TakeRequest<proto::ReleaseCallableRequest>(*call);
  FindSession(*call, request.session_handle())->RemoveCallable(request.handle());
  ReplyEmpty(*call);
}

}  // namespace runnel
