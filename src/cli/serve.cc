#include <malloc.h>

#include <csignal>
#include <cstdlib>

#include "base/error.h"
#include "base/log.h"
#include "base/memory_limit.h"
#include "base/poller.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/threads.h"
#include "server/server.h"

namespace runnel {
namespace {

Cluster ChooseCluster(const ServeArguments& arguments) {
  if (!arguments.cluster.empty()) return Cluster::FromFlags(arguments.cluster, arguments.job, arguments.task);
  if (const char* json = std::getenv("TF_CONFIG"); json != nullptr && *json != '\0') {
    Cluster cluster = Cluster::FromTfConfig(json);
    if (!cluster.addresses.empty()) return cluster;
  }
  return Cluster::FromFlags({kLocalCluster}, "", 0);
}

// gRPC allocates a buffer for each read. By default they go back to the system at once, and faulting them in
// again costs more than the transfer.
void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

ServerOptions OptionsOf(const ServeArguments& arguments, const Cluster& cluster,
                        const proto::ConfigProto& config) {
  ServerOptions options{.cluster = cluster,
                        .files = FileAccess(arguments.allowed_folders),
                        .config = config,
                        .channel = {!arguments.avoids_shared_memory, arguments.transport == "ucx"},
                        .access = ReadAccess(arguments.tls),
                        .listen_address = arguments.listen,
                        .metrics_address = arguments.metrics};
  if (!arguments.allowed_callers.empty())
    InContext([&] { options.access.ranges.emplace(arguments.allowed_callers); }, "--allow-from");
  using Seconds = std::chrono::duration<double>;
  // The rest of the time may pass before the peer is asked for a sign of life.
  if (arguments.peer_timeout > 0)
    options.peer_timeout =
        std::chrono::ceil<std::chrono::milliseconds>(Seconds(arguments.peer_timeout * 0.75));
  if (arguments.start_timeout >= 0) options.start_timeout = Seconds(arguments.start_timeout);
  if (arguments.idle_timeout >= 0) options.idle_timeout = Seconds(arguments.idle_timeout);
  return options;
}

}  // namespace

void Serve(ServeArguments arguments) {
  ShortenSpinning();
  if (arguments.log_format == "json") LogAsJson();
  SetMemoryLimit(arguments.memory_limit);
  proto::ConfigProto config;
  ConfigureThreads(arguments.config.empty() ? SessionConfig() : ReadSessionConfig(arguments.config, config));
  SetSpinning(!config.experimental().disable_thread_spinning());
  KeepFreedMemory();
  // Blocked before any thread starts, so that they all leave these to sigwait.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  // A closed log pipe is no reason to lose a parameter server.
  std::signal(SIGPIPE, SIG_IGN);

  arguments.allowed_folders.emplace_back(".");
  const Cluster cluster = ChooseCluster(arguments);
  {
    const Server server(OptionsOf(arguments, cluster, config));
    LogInfo(Cat(cluster.task(), " is listening on ", server.address()));
    int signal = 0;
    sigwait(&stop_signals, &signal);
    LogInfo(Cat(cluster.task(), " is stopping on ", signal == SIGINT ? "SIGINT" : "SIGTERM"));
  }
  // A long kernel may still be running, and must not see the libraries under it destroyed.
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace runnel
