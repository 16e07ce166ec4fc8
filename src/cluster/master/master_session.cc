#include "cluster/master/master_session.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <future>

#include "base/hash.h"
#include "cluster/collectives/collective_service.h"
#include "cluster/master/call_limit.h"
#include "cluster/transport/rpc_message.h"
#include "compiler/partition/collective_order.h"
#include "formats/debug_dump.h"
#include "formats/graph_proto.h"
#include "formats/session_config.h"
#include "formats/trace/step_stats.h"

namespace runnel {
namespace {

using Seconds = std::chrono::duration<double>;

// How long new nodes wait for their tasks. After that they are placed by the first step, under its timeout.
constexpr std::chrono::milliseconds kPlacementPatience(250);
constexpr std::chrono::milliseconds kLockCheckInterval(10);
// A call ends this much before its client's deadline, at most, so that the client learns the cause.
constexpr Seconds kDeadlineMargin(0.02);

proto::ConfigProto Merged(proto::ConfigProto defaults, const proto::ConfigProto& config) {
  defaults.MergeFrom(config);
  return defaults;
}

SessionGraphOptions GraphOptionsOf(const proto::ConfigProto& message) {
  const SessionConfig config = SessionConfigFromProto(message);
  const PartitionOptions partitioner{
      .truncates_floats = message.graph_options().enable_bfloat16_sendrecv(),
      .orders_collectives = message.experimental().collective_deterministic_sequential_execution(),
      .annotates_shapes = message.graph_options().infer_shapes()};
  return {
      .places_pruned_graph = message.graph_options().place_pruned_graph(),
      .logs_placement = config.log_device_placement,
      .rewrites = config.rewrites,
      .distribution = {{.is_soft = message.allow_soft_placement()}, partitioner, config.lower_control_flow}};
}

// The client's own cluster, in which this server is the task at the address that the client called.
Cluster PropagatedCluster(const proto::ClusterDef& message, const std::string& target, const Cluster& own) {
  Cluster cluster = Cluster::FromProto(message, "", 0);
  std::map<absl::string_view, DeviceName> tasks;
  for (const auto& [task, address] : cluster.addresses) {
    Require(tasks.emplace(address, DeviceName::Parse(task)).second, "two tasks have the address ", address,
            "; give each its own");
  }
  auto self = tasks.find(absl::StripPrefix(target, "grpc://"));
  if (self == tasks.end()) self = tasks.find(own.AddressOf(own.task()));
  Require(self != tasks.end(), "no task has the master's address, ", target, "; add it to a job");
  cluster.job = *self->second.job;
  cluster.index = *self->second.task;
  return cluster;
}

Cluster ClusterOf(const MasterHost& host, const proto::ConfigProto& config, const std::string& target) {
  if (config.cluster_def().job().empty()) return host.cluster;
  return InContext([&] { return PropagatedCluster(config.cluster_def(), target, host.cluster); },
                   "cluster_def");
}

Roster MakeRoster(const MasterHost& host, const proto::ConfigProto& config, const Cluster& cluster,
                  const std::string& handle) {
  const bool propagates = !config.cluster_def().job().empty();
  proto::CreateWorkerSessionRequest request;
  request.set_session_handle(handle);
  request.set_isolate_session_state(
      propagates ? !config.experimental().share_session_state_in_clusterspec_propagation()
                 : config.isolate_session_state());
  request.set_master_task(cluster.task());
  request.set_master_incarnation(static_cast<int64_t>(host.workers->local_incarnation()));
  request.mutable_server_def()->set_protocol("grpc");
  if (propagates) *request.mutable_server_def()->mutable_cluster() = config.cluster_def();
  return {
      host.workers, cluster, config.device_filters(), request,
      config.share_cluster_devices_in_session() || config.experimental().share_cluster_devices_in_session()};
}

std::string KeyOf(const StepRequest& request, const proto::DebugOptions& debug) {
  std::string key = PlanKey(request.is_partial ? "partial" : "", std::to_string(request.collective_graph_key),
                            request.feeds, request.fetches, request.targets);
  for (const auto& [from, to] : request.connections) key += PlanKey(from, to);
  key += ';';
  for (const auto& watch : debug.debug_tensor_watch_opts()) AppendToKey(key, watch.SerializeAsString());
  return key;
}

}  // namespace

MasterSession::MasterSession(const MasterHost& host, const proto::ConfigProto& config,
                             const std::string& target)
    : handle_(absl::StrCat(absl::Hex(RandomId(), absl::kZeroPad16))),
      config_(Merged(host.defaults, config)),
      files_(host.files),
      workers_(host.workers),
      cluster_(std::make_shared<const Cluster>(ClusterOf(host, config_, target))),
      group_leader_(
          workers_->collectives().LeaderFor(config_.experimental().collective_group_leader(), *cluster_)),
      graph_(GraphOptionsOf(config_)),
      roster_(MakeRoster(host, config_, *cluster_, handle_)) {}

std::shared_ptr<Cancellation> MasterSession::Limit(const std::shared_ptr<ServerCall>& call,
                                                   int64_t timeout_ms) const {
  Seconds timeout(static_cast<double>(timeout_ms > 0 ? timeout_ms : config_.operation_timeout_in_ms()) / 1e3);
  if (call->deadline != std::chrono::system_clock::time_point::max()) {
    const Seconds left = call->deadline - std::chrono::system_clock::now();
    const Seconds early = left - std::min(left / 20, kDeadlineMargin);
    if (early.count() > 0 && (timeout.count() <= 0 || early < timeout)) timeout = early;
  }
  return LimitCall({closed_, {call, &call->cancellation}}, timeout);
}

std::unique_lock<std::timed_mutex> MasterSession::LockSetup(Cancellation& cancellation) {
  std::unique_lock lock(setup_mutex_, std::defer_lock);
  while (!lock.try_lock_for(kLockCheckInterval)) {
    if (!cancellation.cancelled()) continue;
    throw Error(cancellation.reason().code(),
                Cat(cancellation.reason().message(), ", behind another call that is setting the session up; ",
                    "check that every task is running"));
  }
  if (closed_->cancelled()) throw Error(closed_->reason());
  return lock;
}

std::vector<PlacedDevice> MasterSession::JoinTasks(Cancellation& cancellation) {
  roster_.JoinFor(graph_.RequestedDevices(), cancellation);
  std::vector<PlacedDevice> devices;
  for (const proto::DeviceAttributes& device : roster_.Devices())
    devices.push_back({device.name(), device.incarnation()});
  return devices;
}

int64_t MasterSession::Extend(GraphSpec more, int64_t version,
                              const std::shared_ptr<Cancellation>& cancellation) {
  const std::unique_lock lock = LockSetup(*cancellation);
  if (version != version_) {
    throw Aborted("the graph is at version ", version_, ", not ", version,
                  "; extend a session from one client at a time");
  }
  const proto::ConfigProto::Experimental& experimental = config_.experimental();
  if (version >= 0 && experimental.optimize_for_static_graph() &&
      !experimental.disable_optimize_for_static_graph()) {
    throw FailedPrecondition("the session's graph cannot be extended; turn optimize_for_static_graph off");
  }
  graph_.Extend(std::move(more));
  const std::shared_ptr<Cancellation> patience = LimitCall({cancellation}, kPlacementPatience);
  const Status status = Capture([&] { graph_.Place(JoinTasks(*patience)); });
  if (!status.ok() && status.code() != Code::kDeadlineExceeded) {
    graph_.Retract();
    throw Error(status);
  }
  return ++version_;
}

std::vector<proto::DeviceAttributes> MasterSession::ListDevices(Cancellation& cancellation) {
  const std::unique_lock lock = LockSetup(cancellation);
  roster_.JoinAll(cancellation);
  return roster_.Devices();
}

void MasterSession::RemindTasks() {
  if (const std::unique_lock lock(setup_mutex_, std::try_to_lock); lock) roster_.Remind();
}

void MasterSession::Close() {
  closed_->Cancel(absl::CancelledError("the step was cancelled, because its session was closed"));
  const std::lock_guard lock(setup_mutex_);
  roster_.Leave();
}

std::shared_ptr<const RegisteredStep> MasterSession::FindStep(const StepRequest& request,
                                                              const proto::DebugOptions& debug) const {
  return steps_.Find(KeyOf(request, debug));
}

std::shared_ptr<const RegisteredStep> MasterSession::Prepare(const StepRequest& request,
                                                             const proto::DebugOptions& debug,
                                                             Cancellation& cancellation) {
  if (auto step = FindStep(request, debug)) return step;
  const std::unique_lock setup = LockSetup(cancellation);
  return steps_.Get(KeyOf(request, debug), [&] {
    auto step = NewStep();
    step->session_handle = handle_;
    step->request = request;
    step->request.is_watched = !debug.debug_tensor_watch_opts().empty();
    Register(graph_.Plan(step->request, JoinTasks(cancellation)), debug, *step, cancellation);
    return step;
  });
}

std::shared_ptr<RegisteredStep> MasterSession::NewStep() const {
  const auto deregister = [session = weak_from_this()](const RegisteredStep* step) {
    const std::unique_ptr<const RegisteredStep> owned(step);
    const std::shared_ptr<const MasterSession> self = session.lock();
    // The end of a session frees all its graphs.
    if (self == nullptr || self->closed_->cancelled()) return;
    for (const RegisteredStep::Part& part : step->parts) {
      if (part.holds_state) continue;
      proto::DeregisterGraphRequest request;
      request.set_session_handle(self->handle_);
      request.set_create_worker_session_called(true);
      request.set_graph_handle(part.graph_handle);
      Capture([&] {
        self->workers_->Notify("DeregisterGraph", {part.task, EncodeMessage(request)});
      }).IgnoreError();
    }
  };
  return {new RegisteredStep, deregister};
}

void MasterSession::Register(StepPlan plan, const proto::DebugOptions& debug, RegisteredStep& step,
                             Cancellation& cancellation) {
  step.feed_types = std::move(plan.feed_types);
  step.feeds_of_fetches = std::move(plan.feeds_of_fetches);
  std::vector<const GraphSpec*> graphs;
  for (const Partition& partition : plan.partitions) graphs.push_back(&partition.graph);
  const int64_t chosen_key = step.request.collective_graph_key;
  step.collective_graph_key = chosen_key != 0 ? chosen_key : CollectiveGraphKey(graphs);
  std::vector<WorkerClient::Request> requests;
  std::vector<std::set<std::string>> devices;
  for (Partition& partition : plan.partitions) {
    devices.emplace_back();
    for (const NodeSpec& node : partition.graph.nodes) devices.back().insert(node.device);
    proto::RegisterGraphRequest request;
    request.set_session_handle(handle_);
    request.set_create_worker_session_called(true);
    GraphToProto(std::exchange(partition.graph, {}), *request.mutable_graph_def());
    *request.mutable_graph_options() = config_.graph_options();
    *request.mutable_config_proto() = config_;
    *request.mutable_debug_options() = debug;
    request.set_collective_graph_key(step.collective_graph_key);
    requests.push_back({roster_.Find(partition.task), EncodeMessage(request)});
  }
  std::vector<WorkerClient::Reply> replies = workers_->CallAll("RegisterGraph", requests, cancellation);
  Status status;
  for (size_t index = 0; index < replies.size(); ++index) {
    status.Update(replies[index].status);
    if (!replies[index].status.ok()) continue;
    const auto response = Decoded<proto::RegisterGraphResponse>(replies[index].bytes);
    Partition& partition = plan.partitions[index];
    step.parts.push_back({requests[index].task, response.graph_handle(), std::move(partition.feeds),
                          std::move(partition.fetches),
                          !std::ranges::includes(held_devices_, devices[index])});
    held_devices_.merge(devices[index]);
  }
  ThrowIfError(status);
}

void MasterSession::Run(std::shared_ptr<const RegisteredStep> step, std::vector<Tensor> feeds,
                        const proto::RunOptions& options, std::shared_ptr<Cancellation> cancellation,
                        StepDone done) {
  Require(feeds.size() == step->feed_types.size(), "the step takes ", step->feed_types.size(),
          " feeds but is given ", feeds.size());
  for (size_t index = 0; index < feeds.size(); ++index) CheckFeed(*step, index, feeds[index]);
  Require(!options.output_partition_graphs() || !config_.experimental().disable_output_partition_graphs(),
          "the session keeps no partition graphs; turn disable_output_partition_graphs off");
  const int64_t run = step->runs++;
  DumpForDebugger(*step, options.debug_options(), runs_++, run);

  const size_t fetches = step->request.fetches.size();
  StepCall call{std::move(step), NewStepId(), std::move(feeds), std::vector<bool>(fetches, true)};
  const int64_t cost_period = config_.graph_options().build_cost_model();
  const int64_t counted_runs = run + 1 - config_.graph_options().build_cost_model_after();
  call.options.set_record_costs(cost_period > 0 && counted_runs % cost_period == 0);
  call.options.set_record_timeline(RunWaits(options));
  call.options.set_record_partition_graphs(options.output_partition_graphs());
  call.options.set_report_tensor_allocations_upon_oom(options.report_tensor_allocations_upon_oom());
  if (config_.experimental().has_session_metadata()) {
    done = [label = config_.experimental().session_metadata(), inner = std::move(done)](Status status,
                                                                                        StepResult result) {
      *result.metadata.mutable_session_metadata() = label;
      inner(std::move(status), std::move(result));
    };
  }
  const int64_t key = call.step->collective_graph_key;
  if (key == 0) return Start(std::move(call), cancellation, std::move(done));
  if (const auto id = workers_->collectives().sequences().Issue(key, group_leader_ == cluster_->task())) {
    call.step_id = *id;
    return Start(std::move(call), cancellation, std::move(done));
  }
  workers_->collectives().AskForStepId(
      key, cluster_, group_leader_, LimitCall({cancellation}, workers_->start_timeout()),
      [self = shared_from_this(), call = std::move(call), cancellation, done = std::move(done)](Status status,
                                                                                                int64_t id) {
        const auto start = [self, call, cancellation, done, id]() mutable {
          call.step_id = id;
          const Status outcome = Capture([&] { self->Start(std::move(call), cancellation, done); });
          if (!outcome.ok()) done(outcome, {});
        };
        if (status.ok()) status = Capture([&] { RunOnOwnThread(start); });
        if (!status.ok()) done(status, {});
      });
}

void MasterSession::Start(StepCall call, const std::shared_ptr<Cancellation>& cancellation, StepDone done) {
  if (call.options.record_timeline()) return done({}, RunTraced(std::move(call), cancellation));
  RunParts(workers_, std::move(call), cancellation, std::move(done));
}

void MasterSession::DumpForDebugger(const RegisteredStep& step, const proto::DebugOptions& debug,
                                    int64_t session_run, int64_t step_run) const {
  std::set<std::string> urls;
  for (const auto& watch : debug.debug_tensor_watch_opts())
    urls.insert(watch.debug_urls().begin(), watch.debug_urls().end());
  const StepRequest& request = step.request;
  for (const std::string& url : urls) {
    DebugDump(url, files_)
        .Write(DebuggedStep{debug.global_step(), session_run, step_run, request.feeds, request.fetches,
                            request.targets});
  }
}

// Workers log their transfers apart from their kernels, and only while they are asked to.
StepResult MasterSession::RunTraced(StepCall call, const std::shared_ptr<Cancellation>& cancellation) {
  const auto to_every_part = [step = call.step](const proto::LoggingRequest& request) {
    std::vector<WorkerClient::Request> requests;
    for (const RegisteredStep::Part& part : step->parts)
      requests.push_back({part.task, EncodeMessage(request)});
    return requests;
  };
  proto::LoggingRequest begin;
  begin.set_enable_rpc_logging(true);
  proto::LoggingRequest end;
  end.set_disable_rpc_logging(true);
  end.add_fetch_step_id(call.step_id);

  // A task that fails here fails the step too.
  workers_->CallAll("Logging", to_every_part(begin), *cancellation);
  const auto outcome = std::make_shared<std::promise<std::pair<Status, StepResult>>>();
  RunParts(workers_, std::move(call), cancellation, [outcome](Status status, StepResult result) {
    outcome->set_value({std::move(status), std::move(result)});
  });
  auto [status, result] = outcome->get_future().get();
  if (!status.ok()) {
    for (const WorkerClient::Request& request : to_every_part(end)) workers_->Notify("Logging", request);
    throw Error(status);
  }
  for (WorkerClient::Reply& reply : workers_->CallAll("Logging", to_every_part(end), *cancellation)) {
    ThrowIfError(reply.status);
    auto log = Decoded<proto::LoggingResponse>(reply.bytes);
    for (auto& step : *log.mutable_step())
      AppendStepStats(*step.mutable_step_stats(), *result.metadata.mutable_step_stats());
  }
  return std::move(result);
}

int64_t MasterSession::AddCallable(Callable callable) {
  const std::lock_guard lock(mutex_);
  callables_[callables_made_] = std::make_shared<Callable>(std::move(callable));
  return callables_made_++;
}

std::shared_ptr<const MasterSession::Callable> MasterSession::FindCallable(int64_t handle) const {
  const std::lock_guard lock(mutex_);
  const auto found = callables_.find(handle);
  Require(found != callables_.end(), "the session has no callable ", handle, "; make it again");
  return found->second;
}

void MasterSession::RemoveCallable(int64_t handle) {
  const std::lock_guard lock(mutex_);
  callables_.erase(handle);
}

std::string MasterSession::AddPartialRun(std::shared_ptr<const RegisteredStep> step) {
  const std::lock_guard lock(mutex_);
  return partial_runs_.emplace(Cat(partial_runs_made_++), std::make_shared<PartialRun>(std::move(step)))
      .first->first;
}

std::shared_ptr<PartialRun> MasterSession::FindPartialRun(const std::string& handle) const {
  const std::lock_guard lock(mutex_);
  const auto found = partial_runs_.find(handle);
  Require(found != partial_runs_.end(), "the session has no partial run '", handle,
          "', or it has ended; call partial_run_setup first");
  return found->second;
}

void MasterSession::RemovePartialRun(const std::string& handle) {
  const std::lock_guard lock(mutex_);
  partial_runs_.erase(handle);
}

}  // namespace runnel
