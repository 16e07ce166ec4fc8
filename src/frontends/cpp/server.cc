#include "runnel/server.h"

#include <cstdlib>
#include <mutex>

#include "cluster/server/granted_folders.h"
#include "cluster/server/server.h"
#include "frontends/cpp/boundary.h"
#include "frontends/cpp/options.h"
#include "session/threads.h"

namespace runnel::v1 {
namespace {

constexpr ServerOptions::Seconds kLongestTimeout{1e9};

Cluster ChooseCluster(const ServerOptions& options) {
  if (!options.cluster.empty()) return Cluster::FromFlags(options.cluster, options.job, options.task);
  if (const char* json = std::getenv("TF_CONFIG"); json != nullptr && *json != '\0') {
    Cluster cluster = Cluster::FromTfConfig(json);
    if (!cluster.addresses.empty()) return cluster;
  }
  return Cluster::FromFlags({kLocalCluster}, "", 0);
}

runnel::ServerOptions InnerOptions(const ServerOptions& options) {
  Require(options.transport == "tcp" || options.transport == "grpc" || options.transport == "ucx",
          "there is no transport '", options.transport, "'; use tcp, grpc or ucx");
  for (const ServerOptions::Seconds timeout :
       {options.peer_timeout, options.start_timeout, options.idle_timeout})
    Require(timeout.count() >= 0 && timeout < 2 * kLongestTimeout, "a timeout must be from 0 to 1e9 seconds");
  Require(options.peer_timeout.count() > 0, "peer_timeout cannot be turned off; make it long instead");
  runnel::ServerOptions inner{
      .cluster = ChooseCluster(options),
      // The rest of the time may pass before the peer is asked for a sign of life.
      .peer_timeout = std::chrono::ceil<std::chrono::milliseconds>(options.peer_timeout * 0.75),
      .config = ParseConfig(options.config),
      .allows_socket = options.transport != "grpc",
      .channel = {options.shared_memory, options.transport == "ucx"},
      .access = ReadAccess(options.tls),
      .listen_address = options.listen,
      .metrics_address = options.metrics,
      .idle_timeout = options.idle_timeout,
      .start_timeout = options.start_timeout};
  InContext([&] { inner.access.AllowFrom(options.allow_from); }, "--allow-from");
  inner.files = GrantFolders(options.allowed_folders, inner.access);
  return inner;
}

const std::string& NoText() {
  static const std::string none;
  return none;
}

}  // namespace

struct Server::State {
  std::string address;
  std::string target;
  std::string task;
  std::mutex mutex;
  std::unique_ptr<runnel::Server> server;
};

Server::Server(std::unique_ptr<State> state) : state_(std::move(state)) {}
Server::Server(Server&& other) noexcept = default;
Server& Server::operator=(Server&& other) noexcept = default;
Server::~Server() = default;

Result<Server> Server::Start(const ServerOptions& options) noexcept {
  return Guard([&] {
    runnel::ServerOptions inner = InnerOptions(options);
    ConfigureThreads(SessionConfigFromProto(inner.config));
    auto state = std::make_unique<State>();
    state->task = inner.cluster.task();
    state->server = std::make_unique<runnel::Server>(std::move(inner));
    state->address = state->server->address();
    state->target = "grpc://" + state->address;
    return Server(std::move(state));
  });
}

const std::string& Server::address() const noexcept { return state_ != nullptr ? state_->address : NoText(); }
const std::string& Server::target() const noexcept { return state_ != nullptr ? state_->target : NoText(); }
const std::string& Server::task() const noexcept { return state_ != nullptr ? state_->task : NoText(); }

void Server::Stop() noexcept {
  if (state_ == nullptr) return;
  const std::lock_guard lock(state_->mutex);
  state_->server.reset();
}

}  // namespace runnel::v1
