#include "formats/durability/faults.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>

namespace runnel::test {
namespace {

Fault arranged = Fault::kNone;
int calls_left = 0;
bool makes_links = true;
std::vector<FolderChange>* changes = nullptr;

bool IsFull() {
  if (arranged == Fault::kNone || calls_left-- > 0) return false;
  if (arranged == Fault::kKill) raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

}  // namespace

void ArrangeFault(Fault fault, int calls, bool has_links) {
  arranged = fault;
  calls_left = calls;
  makes_links = has_links;
}

std::vector<FolderChange> RecordChanges(const std::function<void()>& work) {
  std::vector<FolderChange> recorded;
  changes = &recorded;
  const absl::Cleanup stop = [] { changes = nullptr; };
  work();
  return recorded;
}

extern "C" {

int __real_open(const char* path, int flags, ...);
decltype(write) __real_write;
int __real_rename(const char* from, const char* to);
decltype(linkat) __real_linkat;
decltype(unlink) __real_unlink;

int __wrap_open(const char* path, int flags, mode_t mode) {
  return (flags & O_CREAT) != 0 && IsFull() ? -1 : __real_open(path, flags, mode);
}

// Writes are short, so that a fault also falls within a file.
ssize_t __wrap_write(int file, const void* bytes, size_t count) {
  return IsFull() ? -1 : __real_write(file, bytes, count > 100 ? count / 2 : count);
}

// The machine outlives the process, so nothing needs to reach the disk.
int __wrap_fsync(int file) {
  if (changes != nullptr)
    changes->push_back(
        {FolderChange::kFlush, std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(file))});
  return IsFull() ? -1 : 0;
}

int __wrap_rename(const char* from, const char* to) {
  if (changes != nullptr) changes->push_back({FolderChange::kName, to});
  return IsFull() ? -1 : __real_rename(from, to);
}

int __wrap_linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  if (IsFull()) return -1;
  if (makes_links) return __real_linkat(from_folder, from, to_folder, to, flags);
  errno = EPERM;
  return -1;
}

// Removing needs no room.
int __wrap_unlink(const char* path) {
  if (arranged == Fault::kKill) IsFull();
  if (changes != nullptr) changes->push_back({FolderChange::kRemove, path});
  return __real_unlink(path);
}
}

}  // namespace runnel::test
