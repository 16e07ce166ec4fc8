#include "server/server.h"

#include "base/numa.h"
#include "server/channel_server.h"
#include "server/coordination/coordination.h"
#include "server/eager/eager_service.h"
#include "server/eager/host.h"
#include "server/master/master_service.h"
#include "server/worker/worker_service.h"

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
  const std::string& given = options.cluster.AddressOf(options.cluster.task());
  PrepareForUcx(given.starts_with("127.") || given.starts_with("localhost:") || given.starts_with("[::1]:"));
  rpc_server_ = std::make_unique<RpcServer>(given);
  address_ = Cat(given.substr(0, given.rfind(':')), ":", rpc_server_->port());
  client_ = std::make_shared<RpcClient>(rpc_server_->loop(), options.peer_timeout);
  const auto peers = std::make_shared<Peers>(options.cluster.task(), options.channel, client_);
  worker_ = std::make_shared<WorkerService>(options.cluster, options.files, std::move(devices),
                                            options.config, peers);
  RpcServer::Methods methods;
  worker_->AddMethods(methods);
  coordination_ = std::make_shared<Coordination>(address_, client_);
  coordination_->AddMethods(methods);
  coordination_->Start(options.config, options.cluster, methods);
  master_ = std::make_shared<MasterService>(
      MasterHost{std::move(options.cluster), std::move(options.config), std::move(options.files),
                 std::make_shared<WorkerClient>(worker_, methods, peers)});
  master_->AddMethods(methods);
  RpcServer::Methods sequences;
  eager_ = std::make_shared<EagerService>(worker_, peers, coordination_);
  eager_->AddMethods(methods, sequences);
  const RpcServer::Methods carried{*methods.find(Cat(kWorkerService, "RunGraph")),
                                   *methods.find(Cat(kEagerService, "RunComponentFunction"))};
  const auto host = std::make_shared<const ChannelServer::Host>(ChannelServer::Host{worker_, peers, carried});
  const auto open_channel = [host](std::shared_ptr<RpcStream> stream) {
    std::make_shared<ChannelServer>(std::move(stream), host)->Start();
  };
  rpc_server_->Serve(std::move(methods), {{std::string(kOpenChannelMethod), open_channel}},
                     std::move(sequences));
}

Server::~Server() {
  coordination_->Stop();
  rpc_server_->Stop();
  eager_->Stop();
  worker_->Stop();
  client_->Stop();
}

}  // namespace runnel
