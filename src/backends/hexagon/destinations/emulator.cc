#include "backends/hexagon/destinations/emulator.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_split.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "base/files.h"

namespace runnel {
namespace {

constexpr char kEmulator[] = "qemu-hexagon";
constexpr int kCancellationCheckMs = 20;
// Where the child finds its program.
constexpr int kProgramDescriptor = 3;

bool ShouldRetry() { return errno == EINTR || errno == EAGAIN; }

}  // namespace

std::optional<std::string> Emulator::Find() {
  const char* folders = std::getenv("PATH");
  for (const absl::string_view folder :
       absl::StrSplit(folders != nullptr ? folders : "", ':', absl::SkipEmpty())) {
    std::string path = Cat(folder, "/", kEmulator);
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  return std::nullopt;
}

Emulator::Emulator(std::string_view program) {
  const int file = memfd_create("executor.hexagon", MFD_CLOEXEC);
  if (file < 0) ThrowFileError(errno, "make a program for", kEmulator);
  const absl::Cleanup close_file = [file] { close(file); };
  if (write(file, program.data(), program.size()) != std::ssize(program))
    ThrowFileError(errno, "write the program for", kEmulator);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    ThrowFileError(errno, "make a socket for", kEmulator);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, file, kProgramDescriptor);
  std::string name = kEmulator;
  std::string path = Cat("/proc/self/fd/", kProgramDescriptor);
  const std::array<char*, 3> arguments{name.data(), path.data(), nullptr};
  const int error = posix_spawnp(&id_, kEmulator, &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    ThrowFileError(error, "start", kEmulator);
  }
  socket_ = ends[0];
}

Emulator::~Emulator() {
  Stop();
  close(socket_);
}

void Emulator::Send(const void* data, size_t bytes, const Cancellation& cancellation) {
  for (size_t done = 0; done < bytes;) {
    Await(POLLOUT, cancellation);
    const ssize_t sent =
        send(socket_, static_cast<const char*>(data) + done, bytes - done, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && !ShouldRetry()) ThrowDeath();
    if (sent > 0) done += sent;
  }
}

void Emulator::Receive(void* data, size_t bytes, const Cancellation& cancellation) {
  for (size_t done = 0; done < bytes;) {
    Await(POLLIN, cancellation);
    const ssize_t got = recv(socket_, static_cast<char*>(data) + done, bytes - done, MSG_DONTWAIT);
    if (got == 0 || (got < 0 && !ShouldRetry())) ThrowDeath();
    if (got > 0) done += got;
  }
}

void Emulator::Await(short event, const Cancellation& cancellation) const {
  pollfd watched{socket_, event, 0};
  while (poll(&watched, 1, kCancellationCheckMs) <= 0) {
    if (cancellation.cancelled()) throw Error(cancellation.reason());
  }
}

int Emulator::Stop() {
  int status = 0;
  if (id_ < 0) return status;
  kill(id_, SIGKILL);
  while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
  }
  id_ = -1;
  return status;
}

void Emulator::ThrowDeath() {
  const int status = Stop();
  throw Unavailable("the Hexagon device's process, ", kEmulator, ", died: ",
                    WIFSIGNALED(status)
                        ? Cat("it got the signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)), ")")
                        : Cat("it exited with status ", WEXITSTATUS(status)),
                    "; the next step starts it again, and --device cpu runs without it");
}

}  // namespace runnel
