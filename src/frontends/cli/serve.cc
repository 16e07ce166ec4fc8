#include <malloc.h>

#include <csignal>
#include <cstdlib>

#include "base/log.h"
#include "base/memory_limit.h"
#include "base/poller.h"
#include "cluster/server/granted_folders.h"
#include "frontends/cli/commands.h"
#include "frontends/cpp/boundary.h"
#include "proto/config.pb.h"
#include "session/threads.h"

namespace runnel {
namespace {

// gRPC allocates a buffer for each read. By default they go back to the system at once, and faulting them in
// again costs more than the transfer.
void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

}  // namespace

void Serve(ServeArguments arguments) {
  if (arguments.log_format == "json") LogAsJson();
  SetMemoryLimit(arguments.memory_limit);
  proto::ConfigProto config;
  ConfigureThreads(ReadSessionConfig(arguments.config, config));
  AllowPolling(!config.experimental().disable_thread_spinning());
  KeepFreedMemory();
  // Blocked before any thread starts, so that they all leave these to sigwait.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  // A closed log pipe is no reason to lose a parameter server.
  std::signal(SIGPIPE, SIG_IGN);

  arguments.server.allowed_folders = NamedFolders(std::move(arguments.server.allowed_folders));
  arguments.server.allowed_folders.emplace_back(".");
  arguments.server.config = config.SerializeAsString();
  v1::Server server = ValueOf(v1::Server::Start(arguments.server));
  LogInfo(Cat(server.task(), " is listening on ", server.address()));
  int signal = 0;
  sigwait(&stop_signals, &signal);
  LogInfo(Cat(server.task(), " is stopping on ", signal == SIGINT ? "SIGINT" : "SIGTERM"));
  server.Stop();
  // A long kernel may still be running, and must not see the libraries under it destroyed.
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace runnel
