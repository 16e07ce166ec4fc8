#include "frontends/cli/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/files.h"

namespace runnel {
namespace {

// A longer line is passed on in pieces.
constexpr size_t kMaxLineBytes = 1 << 16;
constexpr int kCannotRun = 127;
constexpr int kKilledBySignal = 128;

// In the child. The launcher has no other thread, so anything may be called here.
[[noreturn]] void Become(std::vector<std::string> command,
                         const std::map<std::string, std::string>& variables, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(kCannotRun);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> words(command.size() + 1);
  for (size_t index = 0; index < command.size(); ++index) words[index] = command[index].data();
  execvp(words[0], words.data());
  std::fputs(
      Cat("runnel: cannot run '", command[0], "': ", std::strerror(errno), "; check its name and PATH\n")
          .c_str(),
      stderr);
  _exit(kCannotRun);
}

}  // namespace

std::string OwnProgram() { return std::filesystem::read_symlink("/proc/self/exe"); }

ChildProcess::ChildProcess(const std::vector<std::string>& command,
                           const std::map<std::string, std::string>& variables,
                           const std::optional<std::string>& label)
    : name_(label.value_or(command[0])), has_own_group_(label.has_value()) {
  std::vector<int> write_ends;
  for (std::FILE* sink : label ? std::vector{stdout, stderr} : std::vector<std::FILE*>()) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) ThrowFileError(errno, "make a pipe for", name_);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    streams_.push_back({ends[0], sink});
    write_ends.push_back(ends[1]);
  }
  const pid_t parent = getpid();
  id_ = fork();
  if (id_ < 0) ThrowFileError(errno, "start", name_);
  // Both sides do it, so that it holds whichever runs first.
  if (has_own_group_) setpgid(id_, 0);
  if (id_ == 0) {
    // Outside the terminal's group, reading it would stop the process.
    if (has_own_group_) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    for (size_t index = 0; index < streams_.size(); ++index)
      dup2(write_ends[index], fileno(streams_[index].sink));
    Become(command, variables, parent);
  }
  for (const int end : write_ends) close(end);
}

ChildProcess::~ChildProcess() {
  Signal(SIGKILL);
  waitpid(id_, nullptr, 0);
  for (const int descriptor : descriptors()) close(descriptor);
}

std::vector<int> ChildProcess::descriptors() const {
  std::vector<int> open;
  for (const Stream& stream : streams_) {
    if (stream.descriptor >= 0) open.push_back(stream.descriptor);
  }
  return open;
}

void ChildProcess::Relay() {
  for (Stream& stream : streams_) {
    if (stream.descriptor >= 0) Relay(stream);
  }
}

void ChildProcess::Relay(Stream& stream) const {
  std::array<char, kMaxLineBytes> buffer{};
  const ssize_t count = read(stream.descriptor, buffer.data(), buffer.size());
  if (count < 0) return;
  std::string& text = stream.partial_line.append(buffer.data(), count);
  if (count == 0) close(std::exchange(stream.descriptor, -1));
  if (!text.empty() && text.back() != '\n' && (count == 0 || text.size() >= kMaxLineBytes)) text += '\n';
  size_t start = 0;
  for (size_t end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
    const std::string line = Cat("[", name_, "] ", std::string_view(text).substr(start, end + 1 - start));
    std::fwrite(line.data(), 1, line.size(), stream.sink);
  }
  text.erase(0, start);
  std::fflush(stream.sink);
}

// It is reaped only by the destructor, so its id cannot pass to another process while it may be signalled.
std::optional<int> ChildProcess::ExitStatus() {
  siginfo_t info{};
  if (!exit_status_ && waitid(P_PID, id_, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid != 0) {
    exit_status_ = info.si_status + (info.si_code == CLD_EXITED ? 0 : kKilledBySignal);
  }
  return exit_status_;
}

void ChildProcess::Signal(int signal) const { kill(has_own_group_ ? -id_ : id_, signal); }

}  // namespace runnel
