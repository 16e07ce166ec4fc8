#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/hash.h"

namespace runnel {
namespace {

// A write past `ulimit -f` then fails like one to a full disk, and does not end the process.
[[maybe_unused]] const auto kOldFileSizeHandler = std::signal(SIGXFSZ, SIG_IGN);

}  // namespace

void ThrowFileError(int error_number, std::string_view action, std::string_view path) {
  throw Error(absl::ErrnoToStatusCode(error_number),
              Cat("cannot ", action, " '", path, "': ", std::generic_category().message(error_number)));
}

InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) ThrowFileError(errno, "open", path_);
  struct stat info {};
  if (fstat(descriptor_, &info) != 0 || !S_ISREG(info.st_mode)) {
    close(descriptor_);
    throw FailedPrecondition("cannot read '", path_, "': it is ",
                             S_ISDIR(info.st_mode) ? "a folder" : "not a regular file");
  }
  size_ = info.st_size;
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::ReadAt(uint64_t offset, size_t count, void* destination) const {
  for (size_t filled = 0; filled < count;) {
    const ssize_t got = pread(descriptor_, static_cast<char*>(destination) + filled, count - filled,
                              static_cast<off_t>(offset + filled));
    if (got == 0) throw DataLoss("'", path_, "' shrank while it was read; let its writer finish first");
    if (got < 0 && errno != EINTR) ThrowFileError(errno, "read", path_);
    filled += std::max<ssize_t>(got, 0);
  }
}

std::string ReadFile(const std::string& path) {
  const InputFile file(path);
  std::string bytes(file.size(), '\0');
  file.ReadAt(0, bytes.size(), bytes.data());
  return bytes;
}

MappedFile::MappedFile(const std::string& path) {
  const InputFile file(path);
  if (file.size() == 0) return;
  void* data = mmap(nullptr, file.size(), PROT_READ, MAP_PRIVATE, file.descriptor_, 0);
  if (data == MAP_FAILED) ThrowFileError(errno, "map", path);
  bytes_ = {static_cast<const char*>(data), file.size()};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

AtomicFile::AtomicFile(std::string path)
    : path_(std::move(path)), temporary_path_(Cat(path_, ".tempstate", RandomId())) {
  descriptor_ = open(temporary_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) ThrowFileError(errno, "create", path_);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ < 0) return;
  close(descriptor_);
  unlink(temporary_path_.c_str());
}

void AtomicFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) ThrowFileError(errno, "write", path_);
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void AtomicFile::Commit() {
  if (fsync(descriptor_) != 0) ThrowFileError(errno, "write", path_);
  if (rename(temporary_path_.c_str(), path_.c_str()) != 0) ThrowFileError(errno, "replace", path_);
  close(std::exchange(descriptor_, -1));
}

void WriteFileAtomically(const std::string& path, std::string_view bytes) {
  AtomicFile file(path);
  file.Append(bytes);
  file.Commit();
}

}  // namespace runnel
