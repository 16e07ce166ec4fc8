#include "cluster/worker/worker_service.h"

#include <unistd.h>

#include <fstream>

#include "backends/hexagon/destinations/table_destination.h"
#include "base/allocator.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/timer.h"
#include "formats/graph_proto.h"
#include "formats/rewrite_config.h"
#include "runtime/shared_functions.h"

namespace runnel {
namespace {

// What stock TensorFlow reports for any CPU. Nothing enforces it.
constexpr int64_t kNominalMemoryLimit = 256 << 20;
constexpr double kLongestTracingSeconds = 3600;

std::optional<Cluster> PropagatedCluster(const proto::ServerDef& server) {
  if (server.cluster().job().empty()) return std::nullopt;
  return Cluster::FromProto(server.cluster(), server.job_name(), server.task_index());
}

std::vector<TensorWatch> Watches(const proto::DebugOptions& options) {
  std::vector<TensorWatch> watches;
  for (const proto::DebugOptions::Watch& watch : options.debug_tensor_watch_opts()) {
    watches.push_back({watch.node_name(),
                       watch.output_slot(),
                       {watch.debug_ops().begin(), watch.debug_ops().end()},
                       {watch.debug_urls().begin(), watch.debug_urls().end()},
                       watch.tolerate_debug_op_creation_failures()});
  }
  return watches;
}

std::vector<const Device*> AllOf(const Device& first) {
  std::vector<const Device*> devices{&first};
  for (const Device& sibling : first.siblings) devices.push_back(&sibling);
  return devices;
}

WorkerParts MakeParts(const std::string& task, const proto::ConfigProto& config,
                      const std::shared_ptr<Peers>& peers) {
  const auto steps = std::make_shared<StepTable>(peers);
  const std::string& leader = config.experimental().collective_group_leader();
  return {RandomId(), steps, std::make_shared<CollectiveService>(task, leader, steps, peers->rpc()),
          std::make_shared<TraceLog>()};
}

int64_t ResidentBytes() {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream sizes("/proc/self/statm");
  // A host's locale may take a space for a thousands separator.
  sizes.imbue(std::locale::classic());
  sizes >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

}  // namespace

WorkerService::WorkerService(Cluster cluster, FileAccess files, std::vector<int> numa_nodes,
                             const proto::ConfigProto& config, std::shared_ptr<Peers> peers)
    : task_(cluster.task()),
      peers_(std::move(peers)),
      parts_(MakeParts(task_, config, peers_)),
      pulls_(std::make_shared<PullService>(
          PullService::Host{task_, parts_.incarnation, std::ssize(numa_nodes),
                            config.experimental().recv_buf_max_chunk(), parts_.steps, peers_})),
      sessions_(std::move(cluster), std::move(files), std::move(numa_nodes),
                OpenDestination(SessionConfigFromProto(config))) {}

void WorkerService::AddMethods(RpcServer::Methods& methods) {
  const auto add = [&](std::string_view name, Runs where, void (WorkerService::*method)(const Call&)) {
    methods[Cat(kWorkerService, name)] = MakeHandler(shared_from_this(), method, where);
  };
  add("GetStatus", Runs::kOnLoop, &WorkerService::GetStatus);
  add("CreateWorkerSession", Runs::kOnPool, &WorkerService::CreateWorkerSession);
  add("DeleteWorkerSession", Runs::kOnPool, &WorkerService::DeleteWorkerSession);
  add("RegisterGraph", Runs::kOnPool, &WorkerService::RegisterGraph);
  add("DeregisterGraph", Runs::kOnPool, &WorkerService::DeregisterGraph);
  add("RunGraph", Runs::kOnPool, &WorkerService::RunGraph);
  add("CleanupGraph", Runs::kOnLoop, &WorkerService::CleanupGraph);
  add("CleanupAll", Runs::kOnPool, &WorkerService::CleanupAll);
  add("Logging", Runs::kOnLoop, &WorkerService::Logging);
  add("Tracing", Runs::kOnLoop, &WorkerService::Tracing);
  pulls_->AddMethods(methods);
  parts_.collectives->AddMethods(methods);
}

template <class Request>
std::shared_ptr<WorkerSession> WorkerService::SessionOf(const Request& request,
                                                        const std::shared_ptr<const Caller>& caller,
                                                        Status& status) const {
  if (!request.create_worker_session_called()) return sessions_.standing();
  std::shared_ptr<WorkerSession> session = sessions_.Find(request.session_handle(), caller);
  if (session == nullptr) {
    status = PossiblyRestarted(Cat("session handle '", request.session_handle(), "' is not found on ", task_,
                                   ", which may have restarted; create a new session"));
  }
  return session;
}

void WorkerService::EndSessions(SessionTable::Sessions sessions) {
  if (sessions.empty()) return;
  for (const auto& session : sessions) {
    steps().CleanSession(session.get());
    const Device& device = session->device();
    ReleaseKeptFunctions(device, device.shared_resources != sessions_.standing()->device().shared_resources);
  }
  sessions.clear();
  ReleaseCachedBlocks();
}

std::shared_ptr<const Device> WorkerService::NewDevices(const Cluster& cluster, bool is_isolated) const {
  return sessions_.NewDevices(cluster, is_isolated ? nullptr : &sessions_.standing()->device());
}

void WorkerService::DescribeDevices(const Device& first,
                                    google::protobuf::RepeatedPtrField<proto::DeviceAttributes>& list) const {
  for (const Device* device : AllOf(first)) {
    proto::DeviceAttributes& attributes = *list.Add();
    attributes.set_name(device->name);
    attributes.set_device_type("CPU");
    attributes.set_memory_limit(kNominalMemoryLimit);
    attributes.mutable_locality()->set_numa_node(std::max(device->numa_node, 0));
    attributes.set_incarnation(incarnation());
    attributes.set_physical_device_desc(std::string(kRunnelDevice));
    attributes.set_xla_global_id(-1);
  }
}

void WorkerService::GetStatus(const Call& call) {
  proto::GetStatusResponse response;
  DescribeDevices(sessions_.standing()->device(), *response.mutable_device_attributes());
  call->Reply(EncodeMessage(response));
}

void WorkerService::CreateWorkerSession(const Call& call) {
  const auto request = TakeRequest<proto::CreateWorkerSessionRequest>(*call);
  std::set<std::string> devices;
  for (const proto::DeviceAttributes& device : request.cluster_device_attributes())
    devices.insert(device.name());
  EndSessions(sessions_.Create({request.session_handle(), PropagatedCluster(request.server_def()),
                                request.isolate_session_state(), request.master_task(),
                                request.master_incarnation(), std::move(devices), call->caller}));
  ReplyEmpty(*call);
}

void WorkerService::DeleteWorkerSession(const Call& call) {
  EndSessions(sessions_.Delete(TakeRequest<proto::DeleteWorkerSessionRequest>(*call).session_handle()));
  ReplyEmpty(*call);
}

void WorkerService::RegisterGraph(const Call& call) {
  auto request = TakeRequest<proto::RegisterGraphRequest>(*call);
  Status status;
  const auto session = SessionOf(request, call->caller, status);
  if (session == nullptr) return call->Fail(status);
  proto::RegisterGraphResponse response;
  const auto add = [&] {
    return session->Register(
        TakeGraphFromProto(*request.mutable_graph_def()),
        {RewriteConfigFromProto(request.graph_options()), Watches(request.debug_options()),
         request.collective_graph_key(), request.config_proto().experimental().collective_group_leader()},
        call->caller);
  };
  response.set_graph_handle(InContext(add, "cannot register a graph on ", session->cluster()->task()));
  call->Reply(EncodeMessage(response));
}

void WorkerService::DeregisterGraph(const Call& call) {
  const auto request = TakeRequest<proto::DeregisterGraphRequest>(*call);
  Status status;
  const auto session = SessionOf(request, call->caller, status);
  if (session == nullptr) return call->Fail(status);
  session->Deregister(request.graph_handle());
  ReplyEmpty(*call);
}

void WorkerService::StartGraph(GraphCall call, std::shared_ptr<Cancellation> cancellation, GraphDone done) {
  ++graphs_run_;
  const auto run = std::make_shared<RunGraphCall>(std::move(cancellation), std::move(done));
  Status status;
  if (const auto session = SessionOf(call.request, call.caller, status)) {
    status = Capture([&] { run->Run(call, *session, parts_); });
  }
  if (!status.ok()) run->Fail(status);
}

void WorkerService::RunGraph(const Call& call) {
  GraphCall run;
  run.caller = call->caller;
  ReceivedTensors feeds(call->request, run.request, proto::RunGraphRequest::kSendFieldNumber,
                        ReceivedTensors::kNamed);
  call->request.Clear();
  const bool in_body = run.request.store_errors_in_response_body();
  const Status decoded = Capture([&] { run.feeds = feeds.Take("the tensor sent as"); });
  if (!decoded.ok()) return FailStep<proto::RunGraphResponse>(*call, decoded, in_body);
  auto answer = [call, in_body, keys = run.request.recv_key()](Status status, GraphResult result) {
    status = ReplyIfOk(*call, status, [&] {
      MessageWriter reply(result.details);
      for (int index = 0; index < keys.size(); ++index) {
        reply.AddTensor(proto::RunGraphResponse::kRecvFieldNumber, keys[index], result.fetched[index]);
      }
      return reply.Finish();
    });
    if (!status.ok()) FailStep<proto::RunGraphResponse>(*call, status, in_body);
  };
  StartGraph(std::move(run), {call, &call->cancellation}, std::move(answer));
}

void WorkerService::CleanupGraph(const Call& call) {
  steps().Clean(TakeRequest<proto::CleanupGraphRequest>(*call).step_id());
  ReplyEmpty(*call);
}

void WorkerService::CleanupAll(const Call& call) {
  const auto request = TakeRequest<proto::CleanupAllRequest>(*call);
  for (const Device* device : AllOf(sessions_.standing()->device())) {
    if (request.container().empty()) device->shared_resources->ClearContainer(device->default_container);
    for (const std::string& container : request.container())
      device->shared_resources->ClearContainer(container);
  }
  ReleaseCachedBlocks();
  ReplyEmpty(*call);
}

void WorkerService::Logging(const Call& call) {
  proto::LoggingResponse response;
  parts_.log->Handle(TakeRequest<proto::LoggingRequest>(*call), response);
  call->Reply(EncodeMessage(response));
}

void WorkerService::Tracing(const Call& call) {
  struct Recording {
    proto::TraceOpts options;
    std::optional<Timer> timer;
  };
  const auto recording = std::make_shared<Recording>();
  const proto::TraceOpts& options = recording->options = TakeRequest<proto::TracingRequest>(*call).options();
  if (options.use_gpu_profiler()) {
    throw FailedPrecondition(task_, " has no GPU to profile; leave use_gpu_profiler off");
  }
  Require(options.duration() > 0 && options.duration() <= kLongestTracingSeconds, "cannot trace for ",
          options.duration(), " seconds; give a duration over 0 and up to ", kLongestTracingSeconds);
  if (!options.use_kernel_profiler() && !options.use_extended_profiler() && !options.use_sample_profiler()) {
    recording->options.set_use_step_profiler(true);
  }
  parts_.log->BeginTracing(options);
  // It ends in one way, whether its time is up or its caller leaves.
  recording->timer.emplace(std::chrono::duration<double>(options.duration()), [call] {
    call->cancellation.Cancel(absl::CancelledError("the recording is over"));
  });
  const auto end = [log = parts_.log, recording, call](const Status&) {
    log->EndTracing(recording->options);
    ReplyEmpty(*call);
  };
  if (call->cancellation.Subscribe(end) == Cancellation::kAlreadyCancelled) end({});
}

void WorkerService::ExpireIdle(std::chrono::duration<double> limit) {
  // A partial run waits for its client, so it lasts as long as its session. The standing session has no end.
  std::set<const void*> attended;
  for (const auto& item : sessions_.List()) attended.insert(item.second.session.get());
  if (sessions_.standing()->HasConnectedUser()) attended.insert(sessions_.standing().get());
  SessionTable::Sessions idle = sessions_.ExpireIdle(limit, steps().ExpireIdle(limit, attended));
  if (!idle.empty()) LogInfo(Cat("worker sessions that their masters have left are freed: ", idle.size()));
  EndSessions(std::move(idle));
  if (const size_t graphs = sessions_.standing()->ExpireIdleGraphs(limit); graphs > 0) {
    LogInfo(Cat("unused graphs outside any session are freed: ", graphs));
    ReleaseCachedBlocks();
  }
}

void WorkerService::Describe(status::TaskStatus& response) const {
  response.set_task(task_);
  for (const auto& [task, address] : sessions_.standing()->cluster()->addresses) {
    status::TaskStatus::Peer& peer = *response.add_cluster();
    peer.set_task(task);
    peer.set_address(address);
  }
  for (const auto& [handle, entry] : sessions_.List()) {
    status::TaskStatus::Session& session = *response.add_sessions();
    session.set_handle(handle);
    session.set_master_task(entry.master_task);
    session.set_graphs(entry.session->CountGraphs());
  }
  for (const auto& [key, traffic] : peers_->traffic()->List()) {
    status::TaskStatus::Path& path = *response.add_paths();
    path.set_task(key.first);
    path.set_name(key.second);
    path.set_sent_bytes(traffic->sent_bytes);
    path.set_received_bytes(traffic->received_bytes);
    path.set_sent_frames(traffic->sent_frames);
  }
  response.set_resident_bytes(ResidentBytes());
  response.set_steps(graphs_run_);
  response.set_uptime_seconds(std::chrono::duration<double>(Timer::Clock::now() - started_).count());
  response.set_open_steps(steps().size());
}

}  // namespace runnel
