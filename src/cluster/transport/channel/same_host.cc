#include "cluster/transport/channel/same_host.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"

namespace runnel {
namespace {

std::string LinkText(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::read_symlink(path, ignored);
}

std::string NoteName(uint64_t challenge) { return Cat("runnel-channel-", challenge); }

}  // namespace

int32_t HostBusId() {
  static const int32_t id = [] {
    std::string host;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> host;
    for (const char* space : {"net", "pid", "ipc"}) host += LinkText(Cat("/proc/self/ns/", space));
    return static_cast<int32_t>(WireHash(Cat(host, geteuid())) % INT32_MAX) + 1;
  }();
  return id;
}

HostNote::HostNote(uint64_t challenge, std::string_view bytes)
    : file_(memfd_create(NoteName(challenge).c_str(), MFD_CLOEXEC)) {
  if (file_ >= 0 && write(file_, bytes.data(), bytes.size()) == std::ssize(bytes)) return;
  const int error = errno;
  close(file_);
  ThrowFileError(error, "write", NoteName(challenge));
}

HostNote::~HostNote() { close(file_); }

std::string HostNote::Read(int process, int file, uint64_t challenge) {
  const std::string path = Cat("/proc/", process, "/fd/", file);
  struct stat facts {};
  if (LinkText(path) != Cat("/memfd:", NoteName(challenge), " (deleted)") ||
      stat(path.c_str(), &facts) != 0 || facts.st_uid != geteuid()) {
    throw PermissionDenied("the peer is not a process of this user on this host");
  }
  return ReadFile(path);
}

}  // namespace runnel
