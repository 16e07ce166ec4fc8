#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/hash.h"

namespace runnel {
namespace {

namespace fs = std::filesystem;

// A write past `ulimit -f` then fails like one to a full disk, and does not end the process.
[[maybe_unused]] const auto kOldFileSizeHandler = std::signal(SIGXFSZ, SIG_IGN);

bool IsWithin(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

// Follows links one component at a time. Unlike weakly_canonical it also follows a link to a missing
// file, and links that a ".." after a missing folder leads back to.
fs::path Resolve(const fs::path& path, int& links_left) {
  fs::path resolved;
  for (const fs::path& part : path) {
    if (part.empty() || part == ".") continue;
    resolved = part == ".." ? resolved.parent_path() : resolved / part;
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(resolved, not_a_link);
    if (not_a_link) continue;
    if (--links_left < 0) ThrowFileError(ELOOP, "resolve", path.native());
    resolved = Resolve(resolved.parent_path() / target, links_left);
  }
  return resolved;
}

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

FileAccess::FileAccess(const std::vector<std::string>& folders) : restricted_(true) {
  for (const std::string& folder : folders) {
    std::error_code error;
    folders_.push_back(fs::canonical(folder, error));
    if (error) ThrowFileError(error.value(), "allow", folder);
  }
}

std::string FileAccess::Check(std::string_view path) const {
  Require(!path.empty() && path.find('\0') == std::string_view::npos, "a path is empty or holds a NUL byte");
  if (!restricted_) return std::string(path);
  int links_left = 40;
  const fs::path resolved = Resolve(fs::absolute(path), links_left);
  for (const std::string& folder : folders_) {
    if (IsWithin(resolved, folder)) return resolved;
  }
  throw PermissionDenied("'", path, "' is outside the folders that this server may use; ",
                         "start it with --allow-path FOLDER to add one");
}

}  // namespace runnel
