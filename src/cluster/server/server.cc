#include "cluster/server/server.h"

#include "base/cores.h"
#include "base/log.h"
#include "base/memory_limit.h"
#include "cluster/coordination/coordination.h"
#include "cluster/data_service/data_service_client.h"
#include "cluster/eager/eager_service.h"
#include "cluster/eager/host.h"
#include "cluster/master/master_service.h"
#include "cluster/profiler/profiler_service.h"
#include "cluster/server/channel_server.h"
#include "cluster/server/operations/health.h"
#include "cluster/server/operations/housekeeper.h"
#include "cluster/server/operations/metrics.h"
#include "cluster/worker/worker_service.h"
#include "runtime/waits.h"

namespace runnel {
namespace {

constexpr int kMaxDevices = 1024;

// One entry for each CPU device: its NUMA node, or -1.
std::vector<int> DeviceNodes(const proto::ConfigProto& config) {
  const std::vector<int> nodes = config.experimental().use_numa_affinity() ? NumaNodes() : std::vector{-1};
  int count = std::ssize(nodes);
  for (const auto& entry : config.device_count()) {
    if (entry.key() == "CPU") count = entry.value();
  }
  if (count < 1) throw NotFound("device_count leaves the task no CPU; ask for at least 1");
  Require(count <= kMaxDevices, "device_count asks for ", count, " CPUs; ask for at most ", kMaxDevices);
  std::vector<int> devices(count);
  for (int index = 0; index < count; ++index) devices[index] = nodes[index % nodes.size()];
  return devices;
}

}  // namespace

Server::Server(ServerOptions options) {
  std::vector<int> devices = DeviceNodes(options.config);
  const Access& access = options.access;
  Require(!options.channel.allows_ucx || (!access.tls && (!access.ranges || access.ranges->IsOpenToAll())),
          "UCX cannot check who calls, or encrypt; with --transport ucx leave out TLS, and give no "
          "--allow-from or 0.0.0.0/0");
  const std::string& given = options.listen_address.empty()
                                 ? options.cluster.AddressOf(options.cluster.task())
                                 : options.listen_address;
  Require(IsAddress(given), "'", given, "' is no address to listen on; write HOST:PORT");
  for (const auto& task : options.cluster.addresses) options.access.known_addresses.insert(task.second);
  options.channel.keeps_to_loopback = IsLoopback(given);
  rpc_server_ = std::make_unique<RpcServer>(given, options.access);
  if (options.allows_socket && !access.tls) options.channel.socket_tokens = rpc_server_->socket_tokens();
  address_ = Cat(given.substr(0, given.rfind(':')), ":", rpc_server_->port());
  if (options.channel.allows_ucx && !options.channel.keeps_to_loopback)
    LogWarning(
        "anyone who can reach UCX's ports controls this task; use --transport ucx only on a trusted fabric");
  client_ = std::make_shared<RpcClient>(rpc_server_->loop(), options.peer_timeout, options.access);
  data_service_ =
      std::make_shared<DataServiceClient>(rpc_server_->loop(), options.peer_timeout, options.access);
  data::OfferDataService(data_service_);
  const auto peers = std::make_shared<Peers>(options.cluster.task(), options.channel, client_);
  worker_ = std::make_shared<WorkerService>(options.cluster, options.files, std::move(devices),
                                            options.config, peers);
  RpcServer::Methods methods;
  worker_->AddMethods(methods);
  AddProfilerMethods(methods, options.files);
  coordination_ = std::make_shared<Coordination>(address_, client_);
  coordination_->AddMethods(methods);
  coordination_->Start(options.config, options.cluster, methods);
  master_ = std::make_shared<MasterService>(
      MasterHost{std::move(options.cluster), std::move(options.config), std::move(options.files),
                 std::make_shared<WorkerClient>(worker_, methods, peers, options.start_timeout)});
  master_->AddMethods(methods);
  RpcServer::Methods sequences;
  eager_ = std::make_shared<EagerService>(worker_, peers, coordination_);
  eager_->AddMethods(methods, sequences);
  methods[Cat(kStatusService, "Describe")] = [this](const Call& call) {
    call->Reply(EncodeMessage(Describe()));
  };
  AddHealthMethods(methods);
  if (access.admits_cluster) {
    AnswerHealthProbes(*rpc_server_);
    // A caller whose call waits for a lookup must not take this task for dead.
    rpc_server_->AnswerStrangers(kProbeMethod, EncodeMessage(proto::Empty()));
  }
  const RpcServer::Methods carried{*methods.find(Cat(kWorkerService, "RunGraph")),
                                   *methods.find(Cat(kEagerService, "RunComponentFunction"))};
  const auto host = std::make_shared<const ChannelServer::Host>(ChannelServer::Host{worker_, peers, carried});
  const auto open_channel = [host](std::shared_ptr<RpcStream> stream) {
    std::make_shared<ChannelServer>(std::move(stream), host)->Start();
  };
  if (!options.metrics_address.empty())
    metrics_ = ServeMetrics(options.metrics_address, rpc_server_->gate(),
                            [this] { return MetricsText(Describe()); });
  housekeeper_ = std::make_unique<Housekeeper>(
      std::vector<Housekeeper::Chore>{
          {options.idle_timeout, [this](auto limit) { master_->ExpireIdle(limit); }},
          {options.idle_timeout, [this](auto limit) { worker_->ExpireIdle(limit); }},
          {options.start_timeout, [this](auto limit) { worker_->steps().GiveUpUnbegun(limit); }}},
      options.long_wait);
  rpc_server_->Serve(std::move(methods), {{std::string(kOpenChannelMethod), open_channel}},
                     std::move(sequences));
}

status::TaskStatus Server::Describe() const {
  constexpr size_t kMostWaits = 100;
  status::TaskStatus task;
  worker_->Describe(task);
  eager_->Describe(task);
  for (const WaitingStep& step : ListWaitingSteps(std::chrono::seconds(1))) {
    if (task.waits_size() == kMostWaits) break;
    status::TaskStatus::Wait& wait = *task.add_waits();
    wait.set_step_id(step.id);
    wait.set_seconds(step.time.count());
    wait.set_nodes(step.nodes);
  }
  task.set_tensor_bytes(std::max<int64_t>(0, MemoryInUse()));
  task.set_memory_limit_bytes(MemoryLimit());
  task.set_open_calls(rpc_server_->CountOpenCalls());
  for (const auto& [code, count] : rpc_server_->CountAnswers()) {
    status::TaskStatus::Calls& calls = *task.add_calls();
    calls.set_code(absl::StatusCodeToString(code));
    calls.set_count(count);
  }
  return task;
}

Server::~Server() {
  rpc_server_->gate()->Stop();
  metrics_.reset();
  housekeeper_.reset();
  coordination_->Stop();
  rpc_server_->Stop();
  eager_->Stop();
  worker_->Stop();
  data_service_->Stop();
  client_->Stop();
}

}  // namespace runnel
