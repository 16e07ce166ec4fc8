#include <absl/strings/str_join.h>
#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/log.h"
#include "base/memory_limit.h"
#include "base/poller.h"
#include "cluster/server/granted_folders.h"
#include "frontends/cli/commands.h"
#include "frontends/cpp/boundary.h"
#include "proto/config.pb.h"
#include "serving/model_server.h"
#include "session/threads.h"

namespace runnel {
namespace {

// gRPC allocates a buffer for each read. By default they go back to the system at once, and faulting them in
// again costs more than the transfer. Each thread's heap may keep `bytes`, which not even malloc_trim takes.
void KeepFreedMemory(int bytes) {
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, bytes);
}

void SetUpProcess(const ServeArguments& arguments) {
  if (arguments.log_format == "json") LogAsJson();
  SetMemoryLimit(arguments.memory_limit);
  // A closed log pipe is no reason to lose a server.
  std::signal(SIGPIPE, SIG_IGN);
}

// Threads that start after one is made leave SIGINT and SIGTERM to Wait.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGINT);
    sigaddset(&signals_, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  // Returns the signal's name.
  const char* Wait() const {
    int signal = 0;
    sigwait(&signals_, &signal);
    return signal == SIGINT ? "SIGINT" : "SIGTERM";
  }
  // From then on, another signal ends the process at once.
  void Release() const { pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr); }

 private:
  sigset_t signals_{};
};

// The usual soft limit of 1,024 is for programs that use select.
void AllowManyConnections() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

void Serve(ServeArguments arguments) {
  SetUpProcess(arguments);
  KeepFreedMemory(64 << 20);
  proto::ConfigProto config;
  ConfigureThreads(ReadSessionConfig(arguments.config, config));
  AllowPolling(!config.experimental().disable_thread_spinning());
  const StopSignals signals;

  arguments.server.allowed_folders = NamedFolders(std::move(arguments.server.allowed_folders));
  arguments.server.allowed_folders.emplace_back(".");
  arguments.server.config = config.SerializeAsString();
  v1::Server server = ValueOf(v1::Server::Start(arguments.server));
  LogInfo(Cat(server.task(), " is listening on ", server.address()));
  LogInfo(Cat(server.task(), " is stopping on ", signals.Wait()));
  server.Stop();
  // A long kernel may still be running, and must not see the libraries under it destroyed.
  std::_Exit(EXIT_SUCCESS);
}

void ServeModels(ServeArguments arguments, bool shows_example) {
  SetUpProcess(arguments);
  // Versions load on one thread after another, and each would leave its heap that full.
  KeepFreedMemory(16 << 20);
  AllowManyConnections();
  serving::ServerSettings& settings = arguments.models;
  const v1::ServerOptions& shared = arguments.server;
  settings.session_config_file = arguments.config;
  settings.allow_from = shared.allow_from;
  settings.allowed_folders = shared.allowed_folders;
  settings.metrics_address = shared.metrics;
  settings.tls_certificate = shared.tls.certificate;
  settings.tls_key = shared.tls.key;
  settings.tls_authority = shared.tls.authority;
  // Until the models are loaded there is nothing to drain, and a signal has its usual effect.
  serving::ModelServer server(settings);
  const StopSignals signals;
  server.Listen();
  if (shows_example) {
    std::puts(server.ExampleCommand().c_str());
    std::fflush(stdout);
  }
  std::vector<std::string> doors;
  if (!server.http_address().empty()) doors.push_back(server.http_address() + " for REST");
  if (!server.grpc_address().empty()) doors.push_back(server.grpc_address() + " for gRPC");
  if (!settings.socket_path.empty()) doors.push_back(settings.socket_path + " for gRPC");
  LogInfo("the model server is listening on " + absl::StrJoin(doors, " and "));
  LogInfo(Cat("the model server is stopping on ", signals.Wait()));
  signals.Release();
  if (!server.Drain()) LogWarning("some requests did not end in time; raise --drain-timeout");
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace runnel
