#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runnel/status.h"
#include "runnel/tls.h"

namespace runnel::v1 {

// Each is the flag of `runnel serve` with the like name.
struct ServerOptions {
  using Seconds = std::chrono::duration<double>;

  // Each is "JOB=HOST:PORT,HOST:PORT,...", and port 0 means any. With none, the cluster and the task come
  // from TF_CONFIG, and without that the server is alone on localhost:2222.
  std::vector<std::string> cluster = {};
  std::string job = {};
  int task = 0;
  // A ConfigProto, as text or serialised. Thread counts apply to the whole process.
  std::optional<std::string> config = {};
  // The only folders that graphs may read and write. "." is left out when it is "/" or a home folder, or lies
  // above one; "./" is not. The folder of the TLS key is never allowed.
  std::vector<std::string> allowed_folders = {"."};
  // Who may call: address ranges such as "10.0.0.0/8", and "cluster" for the cluster's other hosts and, on
  // this one, this user and root. With none it is the cluster, or with `tls` whoever has a certificate.
  std::vector<std::string> allow_from = {};
  TlsFiles tls = {};
  // Both are "HOST:PORT".
  std::string listen = {};
  std::string metrics = {};
  bool shared_memory = true;
  // "tcp", "grpc" or "ucx".
  std::string transport = "tcp";
  Seconds peer_timeout{20};
  // Zero turns either off.
  Seconds start_timeout{1800};
  Seconds idle_timeout{86400};
};

// One task of a cluster, which answers on threads of its own until it is stopped or destroyed.
// Any threads may call its methods at once. Moving and destroying it are for one thread alone.
class RUNNEL_API Server {
 public:
  static Result<Server> Start(const ServerOptions& options = {}) noexcept;

  Server(Server&& other) noexcept;
  Server& operator=(Server&& other) noexcept;
  ~Server();

  // "HOST:PORT", with the port that it got.
  const std::string& address() const noexcept;
  // "grpc://HOST:PORT", for SessionOptions.
  const std::string& target() const noexcept;
  // Such as "/job:ps/replica:0/task:0".
  const std::string& task() const noexcept;

  // Answers the pending calls with UNAVAILABLE and cancels the steps. A long kernel may still be running
  // afterwards.
  void Stop() noexcept;

 private:
  struct State;
  explicit Server(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace runnel::v1
