#include "cluster/server/server.h"

#include <absl/strings/str_split.h>

#include <condition_variable>
#include <cstdlib>

#include "cluster/server/granted_folders.h"
#include "formats/session_config.h"
#include "frontends/c/run/session_options.h"
#include "proto/cluster.pb.h"
#include "session/threads.h"

using namespace runnel;
using namespace runnel::c_api;

struct TF_Server {
  std::string target;
  std::mutex mutex;
  std::condition_variable stopped;
  std::unique_ptr<Server> server;
};

namespace {

std::vector<std::string> ListInVariable(const char* name, char separator) {
  return absl::StrSplit(ToAbsl(TextOrEmpty(std::getenv(name))), separator, absl::SkipEmpty());
}

ServerOptions OptionsOfServer(const proto::ServerDef& definition) {
  if (!definition.protocol().empty() && definition.protocol() != "grpc")
    throw NotFound("there is no protocol '", definition.protocol(), "'; use grpc");
  std::vector<std::string> folders = NamedFolders(ListInVariable("RUNNEL_ALLOW_PATH", ':'));
  if (folders.empty()) folders.emplace_back(".");
  ServerOptions options{
      .cluster = Cluster::FromProto(definition.cluster(), definition.job_name(), definition.task_index()),
      .config = definition.default_session_config(),
      .access = AccessFromEnvironment()};
  InContext([&] { options.access.AllowFrom(ListInVariable("RUNNEL_ALLOW_FROM", ',')); }, "RUNNEL_ALLOW_FROM");
  options.files = GrantFolders(std::move(folders), options.access);
  const std::string& address = options.cluster.AddressOf(options.cluster.task());
  if (definition.port() != 0)
    options.listen_address = Cat(address.substr(0, address.rfind(':')), ":", definition.port());
  return options;
}

}  // namespace

TF_Server* TF_NewServer(const void* proto, size_t length, TF_Status* status) {
  return Report(status, [&] {
    ServerOptions options = OptionsOfServer(Parse<proto::ServerDef>(Bytes(proto, length), "ServerDef"));
    ConfigureThreads(SessionConfigFromProto(options.config));
    auto made = std::make_unique<TF_Server>();
    made->server = std::make_unique<Server>(std::move(options));
    made->target = "grpc://" + made->server->address();
    return made.release();
  });
}

void TF_ServerStart(TF_Server* server, TF_Status* status) {
  Report(status, [&] {
    const std::lock_guard lock(Need(server, "the server").mutex);
    if (server->server == nullptr) throw FailedPrecondition("the server has been stopped; make a new one");
  });
}

void TF_ServerStop(TF_Server* server, TF_Status* status) {
  Report(status, [&] {
    const std::lock_guard lock(Need(server, "the server").mutex);
    server->server.reset();
    server->stopped.notify_all();
  });
}

void TF_ServerJoin(TF_Server* server, TF_Status* status) {
  Report(status, [&] {
    std::unique_lock lock(Need(server, "the server").mutex);
    server->stopped.wait(lock, [&] { return server->server == nullptr; });
  });
}

const char* TF_ServerTarget(TF_Server* server) { return server != nullptr ? server->target.c_str() : ""; }
void TF_DeleteServer(TF_Server* server) { delete server; }
