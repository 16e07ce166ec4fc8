#pragma once

#include <sys/types.h>

#include <cstdio>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace runnel {

std::string OwnProgram();

// A program that this one started. It is killed if this one dies, however that happens.
class ChildProcess {
 public:
  // With a `label`, it runs in a process group of its own, and its output waits for Relay. Without, it shares
  // the terminal.
  ChildProcess(const std::vector<std::string>& command, const std::map<std::string, std::string>& variables,
               const std::optional<std::string>& label);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  // Kills it, if it is still running.
  ~ChildProcess();

  const std::string& name() const { return name_; }
  // The pipes that are still open.
  std::vector<int> descriptors() const;
  // Copies the lines that are ready to this program's own streams, each after the label.
  void Relay();
  // As a shell gives it, once the program has ended.
  std::optional<int> ExitStatus();
  void Signal(int signal) const;

 private:
  struct Stream {
    int descriptor;
    std::FILE* sink;
    std::string partial_line;
  };

  void Relay(Stream& stream) const;

  std::string name_;
  bool has_own_group_;
  pid_t id_ = -1;
  std::vector<Stream> streams_;
  std::optional<int> exit_status_;
};

}  // namespace runnel
