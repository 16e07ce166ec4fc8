#include "serving/model_server.h"

#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "base/log.h"
#include "cluster/profiler/profiler_service.h"
#include "cluster/rpc/gate/socket_owner.h"
#include "cluster/server/granted_folders.h"
#include "cluster/server/operations/health.h"
#include "cluster/server/operations/metrics.h"
#include "cluster/transport/cluster.h"
#include "serving/example_command.h"
#include "serving/protocols/host.h"
#include "serving/setup.h"
#include "session/threads.h"

namespace runnel::serving {
namespace {

constexpr std::chrono::milliseconds kDrainPollPeriod(5);
constexpr char kCorsFields[] =
    "Access-Control-Allow-Origin: *\r\nAccess-Control-Allow-Methods: POST, "
    "GET\r\nAccess-Control-Allow-Headers: Content-Type\r\n";

std::chrono::milliseconds Milliseconds(double seconds) {
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

std::string WithPort(const std::string& address, int port) {
  return Cat(address.substr(0, address.rfind(':')), ":", port);
}

bool IsOwnUser(const ServerCall& call, const std::string& socket_path) {
  if (call.caller != nullptr) {
    const Caller& caller = *call.caller;
    return IsFromThisHost(caller.peer().ip, caller.own().ip) &&
           OwnerOfSocket(caller.peer(), caller.own()) == geteuid();
  }
  // gRPC does not tell who is at a Unix socket, but its permissions may.
  struct stat facts {};
  return stat(socket_path.c_str(), &facts) == 0 && facts.st_uid == geteuid() &&
         (facts.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

// A reload makes the server run any graph that it can read, and a profile shows its graphs.
void CheckOperator(const ServerSettings& settings, const Access& access, const ServerCall& call) {
  const bool is_named = !settings.allow_from.empty() && call.caller != nullptr &&
                        access.ranges->Contains(call.caller->peer().ip);
  if (is_named || (access.tls && access.tls->is_mutual) || IsOwnUser(call, settings.socket_path)) return;
  throw PermissionDenied(
      "only the server's own user on its own host may reload or profile it; to let others, ",
      "name them with --allow-from, or ask for client certificates");
}

ModelSetOptions PrepareProcess(const ServerSettings& settings, const Access& access) {
  for (const std::string* address : {&settings.grpc_address, &settings.http_address})
    Require(address->empty() || IsAddress(*address), "'", *address,
            "' is no address to listen on; write HOST:PORT");
  Require(!(settings.grpc_address + settings.http_address + settings.socket_path).empty(),
          "there is nowhere to listen; give --port, --rest_api_port or --grpc_socket_path");
  ModelSetOptions options = ReadModelSetOptions(settings, access);
  ConfigureThreads(options.load.servable.config);
  AllowSpinningBetweenSteps(false);
  return options;
}

}  // namespace

struct ModelServer::Parts {
  explicit Parts(const ServerSettings& settings)
      : access(ReadServerAccess(settings)),
        tuning(ReadRpcTuning(settings)),
        metrics_path(ReadMetricsPath(settings)),
        models(PrepareProcess(settings, access), ReadFirstModels(settings)),
        host{.models = models,
             .most_request_bytes = settings.most_request_bytes,
             .rest_timeout = Milliseconds(settings.rest_timeout),
             .metrics_path = metrics_path,
             .replies_as_content = settings.replies_as_content,
             .check_operator = [this, &settings](const ServerCall& call) {
               CheckOperator(settings, access, call);
             }} {}

  bool IsBusy() const { return host.dispatcher.IsBusy() || (http != nullptr && http->IsBusy()); }

  const Access access;
  const RpcTuning tuning;
  const std::string metrics_path;
  ModelSet models;
  Host host;
  std::unique_ptr<RpcServer> grpc;
  std::unique_ptr<HttpServer> http;
  std::unique_ptr<HttpPage> metrics;
};

ModelServer::ModelServer(ServerSettings settings)
    : settings_(std::move(settings)), parts_(std::make_unique<Parts>(settings_)) {}

ModelServer::~ModelServer() = default;

void ModelServer::Listen() {
  Host& host = parts_->host;
  parts_->grpc = std::make_unique<RpcServer>(settings_.grpc_address, parts_->access,
                                             RpcServer::kMostOpenCalls, parts_->tuning);
  RpcServer::Methods methods;
  AddTensorFlowMethods(host, methods);
  AddOpenInferenceMethods(host, methods);
  if (settings_.has_profiler) {
    RpcServer::Methods profiler;
    AddProfilerMethods(profiler, GrantFolders(NamedFolders(settings_.allowed_folders), parts_->access));
    for (auto& [path, handler] : profiler) {
      methods[path] = [&host, inner = std::move(handler)](const std::shared_ptr<ServerCall>& call) {
        host.check_operator(*call);
        inner(call);
      };
    }
  }
  AddHealthMethods(methods, [&host] { return host.IsReady(); });
  parts_->grpc->Serve(std::move(methods), {});

  const std::shared_ptr<const Gate>& gate = parts_->grpc->gate();
  if (!settings_.metrics_address.empty())
    parts_->metrics = ServeMetrics(settings_.metrics_address, gate, [&host] { return ModelMetrics(host); });
  if (settings_.http_address.empty()) return;
  if (!settings_.ssl_file.empty())
    LogWarning(
        "--ssl_config_file covers gRPC alone, as in TensorFlow Serving; --tls-cert and --tls-key cover REST "
        "too");
  parts_->http = std::make_unique<HttpServer>(
      settings_.http_address, gate,
      HttpOptions{.handler = [&host](const std::shared_ptr<HttpCall>& call) { ServeRest(host, call); },
                  .tls = settings_.ssl_file.empty() ? parts_->access.tls : std::nullopt,
                  .most_body_bytes = settings_.most_request_bytes,
                  .most_partial_bytes = MostArrivingBytes(settings_),
                  .patience = Milliseconds(settings_.client_patience),
                  .fields = settings_.allows_cors ? kCorsFields : ""});
}

std::string ModelServer::grpc_address() const {
  return settings_.grpc_address.empty() ? "" : WithPort(settings_.grpc_address, parts_->grpc->port());
}

std::string ModelServer::http_address() const {
  return parts_->http == nullptr ? "" : WithPort(settings_.http_address, parts_->http->port());
}

std::string ModelServer::ExampleCommand() const {
  return CurlCommand(parts_->models, settings_, http_address());
}

bool ModelServer::Drain() {
  parts_->host.is_stopping = true;
  if (parts_->http != nullptr) parts_->http->BeginToStop();
  const Clock::time_point end = Clock::now() + Milliseconds(settings_.drain_timeout);
  bool is_busy = true;
  while (is_busy && Clock::now() < end) {
    // First, since a call may just have been let in.
    std::this_thread::sleep_for(kDrainPollPeriod);
    is_busy = parts_->IsBusy();
  }
  parts_->grpc->Stop();
  return !is_busy;
}

}  // namespace runnel::serving
