#include <arpa/inet.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <functional>
#include <list>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "cluster/rpc/gate/tcp_listener.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/process.h"

namespace runnel {
namespace {

using Clock = std::chrono::steady_clock;
using Children = std::list<ChildProcess>;

constexpr int kPollMs = 10;
constexpr std::chrono::seconds kStartTime(60);
constexpr std::chrono::seconds kStopTime(5);

class Socket {
 public:
  // While it is held, the system gives the port to nobody else, but a server may still listen on it.
  uint16_t ReservePort() const {
    const int yes = 1;
    setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    sockaddr_in address = Loopback(0);
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (bind(socket_.get(), generic, size) != 0 || getsockname(socket_.get(), generic, &size) != 0) {
      ThrowFileError(errno, "find a free port on", "127.0.0.1");
    }
    return ntohs(address.sin_port);
  }

  bool Reaches(uint16_t port) const {
    const sockaddr_in address = Loopback(port);
    return connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  }

 private:
  static sockaddr_in Loopback(uint16_t port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}; }

  const OwnedSocket socket_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
};

struct Task {
  std::string job;
  int index;
  uint16_t port;

  std::string address() const { return Cat("127.0.0.1:", port); }
};

class Launcher {
 public:
  explicit Launcher(const LaunchArguments& arguments) : arguments_(arguments) {
    for (const auto& [job, count] :
         {std::pair("ps", arguments.parameter_servers), {"worker", arguments.workers}}) {
      for (int index = 0; index < count; ++index) {
        const Task& task = tasks_.emplace_back(Task{job, index, ports_.emplace_back().ReservePort()});
        cluster_[job].push_back(task.address());
      }
    }
    if (arguments.as_chief) {
      chief_ = Task{"chief", 0, ports_.emplace_back().ReservePort()};
      cluster_["chief"].push_back(chief_->address());
    }
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) sigaddset(&signals, signal);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    signals_ = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
  }

  int Run() {
    StartServers();
    if (!IsInterrupted()) StartClients();
    const auto has_failed = [](ChildProcess& client) { return client.ExitStatus().value_or(0) != 0; };
    RelayUntil([&] {
      return IsInterrupted() || AllEnded(clients_) ||
             std::any_of(clients_.begin(), clients_.end(), has_failed);
    });
    const auto failed = std::find_if(clients_.begin(), clients_.end(), has_failed);
    const ChildProcess* lost = LostServer();
    const int status = signal_ != 0 ? 128 + signal_ : failed != clients_.end() ? *failed->ExitStatus() : 0;
    Stop(clients_);
    Stop(servers_);
    if (lost != nullptr) throw Unavailable("task ", lost->name(), " ended early; see its lines above");
    return status;
  }

 private:
  std::map<std::string, std::string> VariablesFor(const Task& task) const {
    const nlohmann::json config{{"cluster", cluster_}, {"task", {{"type", task.job}, {"index", task.index}}}};
    return {{"TF_CONFIG", config.dump()}, {kTargetVariable, "grpc://" + task.address()}};
  }

  void StartServers() {
    std::vector<std::string> command{OwnProgram(), "serve"};
    if (!arguments_.config.empty()) command.push_back("--config=" + arguments_.config);
    for (const std::string& folder : arguments_.allowed_folders) command.push_back("--allow-path=" + folder);
    for (const Task& task : tasks_)
      servers_.emplace_back(command, VariablesFor(task), Cat(task.job, ":", task.index));
    const Clock::time_point limit = Clock::now() + kStartTime;
    for (const Task& task : tasks_) {
      if (RelayUntil([&] { return IsInterrupted() || Socket().Reaches(task.port); }, limit)) continue;
      throw Unavailable("task ", task.job, ":", task.index, " did not start listening; see its lines above");
    }
  }

  void StartClients() {
    if (chief_) {
      clients_.emplace_back(arguments_.command, VariablesFor(*chief_), std::nullopt);
      return;
    }
    for (const Task& task : tasks_) {
      if (task.job != "worker" || (task.index > 0 && !arguments_.each_worker)) continue;
      const auto label = arguments_.each_worker ? std::optional(Cat("client:", task.index)) : std::nullopt;
      clients_.emplace_back(arguments_.command, VariablesFor(task), label);
    }
  }

  static bool AllEnded(Children& children) {
    return std::all_of(children.begin(), children.end(),
                       [](ChildProcess& child) { return child.ExitStatus().has_value(); });
  }

  const ChildProcess* LostServer() {
    for (ChildProcess& server : servers_) {
      if (server.ExitStatus()) return &server;
    }
    return nullptr;
  }

  bool IsInterrupted() { return signal_ != 0 || LostServer() != nullptr; }

  // False if the time ran out.
  bool RelayUntil(const std::function<bool()>& is_over, Clock::time_point limit = Clock::time_point::max()) {
    while (!is_over()) {
      if (Clock::now() > limit) return false;
      Relay(kPollMs);
    }
    return true;
  }

  // Whether anything was ready.
  bool Relay(int wait_ms) {
    std::vector<pollfd> watched{{signals_, POLLIN}};
    for (const Children* children : {&servers_, &clients_}) {
      for (const ChildProcess& child : *children) {
        for (const int descriptor : child.descriptors()) watched.push_back({descriptor, POLLIN});
      }
    }
    if (poll(watched.data(), watched.size(), wait_ms) <= 0) return false;
    signalfd_siginfo received{};
    if (read(signals_, &received, sizeof received) > 0) signal_ = static_cast<int>(received.ssi_signo);
    for (Children* children : {&servers_, &clients_}) {
      for (ChildProcess& child : *children) child.Relay();
    }
    return true;
  }

  // Whatever outlasts this is killed with its ChildProcess.
  void Stop(Children& children) {
    for (const ChildProcess& child : children) child.Signal(SIGTERM);
    RelayUntil([&] { return AllEnded(children) && !Relay(0); }, Clock::now() + kStopTime);
  }

  const LaunchArguments& arguments_;
  std::list<Socket> ports_;
  std::vector<Task> tasks_;
  // The command itself serves this one.
  std::optional<Task> chief_;
  nlohmann::json cluster_;
  int signals_ = -1;
  int signal_ = 0;
  Children servers_;
  Children clients_;
};

}  // namespace

int Launch(const LaunchArguments& arguments) { return Launcher(arguments).Run(); }

}  // namespace runnel
