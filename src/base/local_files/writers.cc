#include "base/local_files/writers.h"

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <cerrno>
#include <csignal>
#include <filesystem>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/local_files/descriptor.h"
#include "base/local_files/permissions.h"
#include "base/paths.h"

namespace runnel {
namespace {

constexpr mode_t kUsualMode = 0666;
constexpr mode_t kPrivateMode = 0600;

FileDescriptor CreateFile(const std::string& file, mode_t mode, const std::string& path, int flag = O_EXCL) {
  FileDescriptor created(open(file.c_str(), O_WRONLY | O_CREAT | flag | O_CLOEXEC, mode));
  if (!created.is_open()) ThrowFileError(errno, "create", path);
  return created;
}

// Writes straight to a regular file.
class PlainWriter : public FileWriter {
 public:
  PlainWriter(FileDescriptor descriptor, std::string path)
      : descriptor_(std::move(descriptor)), path_(std::move(path)) {}

  // A pipe whose reader has gone, or a file past `ulimit -f`, is an error and not the end of the process.
  void Append(std::string_view bytes) override {
    sigset_t fatal;
    sigset_t blocked;
    sigemptyset(&fatal);
    for (const int signal : {SIGPIPE, SIGXFSZ}) sigaddset(&fatal, signal);
    pthread_sigmask(SIG_BLOCK, &fatal, &blocked);
    const Status status = Capture([&] { WriteAll(bytes); });
    const timespec no_wait{};
    if (!status.ok()) sigtimedwait(&fatal, nullptr, &no_wait);
    pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
    ThrowIfError(status);
  }

  void Commit() override {
    // A pipe, or a device such as a terminal, has nothing to flush.
    if (fsync(descriptor_.get()) != 0 && errno != EINVAL) ThrowFileError(errno, "write", path_);
  }

 protected:
  FileDescriptor descriptor_;
  std::string path_;

 private:
  void WriteAll(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = write(descriptor_.get(), bytes.data(), bytes.size());
      if (count >= 0) {
        bytes.remove_prefix(count);
      } else if (errno == EAGAIN) {
        // An inherited descriptor may be non-blocking.
        pollfd room{descriptor_.get(), POLLOUT};
        poll(&room, 1, -1);
      } else if (errno != EINTR) {
        ThrowFileError(errno, "write", path_);
      }
    }
  }
};

class ReplacingWriter : public PlainWriter {
 public:
  ReplacingWriter(const std::string& path, const std::string& temporary, mode_t mode)
      : PlainWriter(CreateFile(temporary, mode, path), path), temporary_(temporary) {}
  ~ReplacingWriter() override {
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }

  void TakePermissionsOf(const std::string& model) { TakePermissions(model, descriptor_.get(), path_); }

  void Commit() override {
    PlainWriter::Commit();
    if (rename(temporary_.c_str(), path_.c_str()) != 0) ThrowFileError(errno, "replace", path_);
    temporary_.clear();
  }

 private:
  std::string temporary_;
};

// Where the links at the end of a path lead.
struct LinkEnd {
  std::string path;
  // Set for a name such as /dev/stdout, which stands for an open file and not for that file's path.
  int own_descriptor = -1;
};

LinkEnd FollowLinks(std::string path) {
  for (int links = 0; links < kMostLinks; ++links) {
    std::error_code error;
    const std::string target = std::filesystem::read_symlink(path, error);
    if (error) return {path};
    if (int number = 0; absl::SimpleAtoi(ToAbsl(NameOf(path)), &number) &&
                        std::filesystem::equivalent(FolderOf(path), "/proc/self/fd", error)) {
      return {path, number};
    }
    path = JoinPath(FolderOf(path), target);
  }
  ThrowFileError(ELOOP, "write", path);
}

std::unique_ptr<FileWriter> OpenStream(const std::string& path, int own_descriptor) {
  for (;;) {
    // As in a shell, opening a pipe waits for its reader.
    FileDescriptor stream(own_descriptor >= 0 ? fcntl(own_descriptor, F_DUPFD_CLOEXEC, 0)
                                              : open(path.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC));
    if (stream.is_open()) return std::make_unique<PlainWriter>(std::move(stream), path);
    if (errno != EINTR) ThrowFileError(errno, "open", path);
  }
}

}  // namespace

FileKind LocalKindOf(const std::string& path) {
  struct stat info {};
  if (stat(path.c_str(), &info) != 0) {
    if (errno != ENOENT && errno != ENOTDIR) ThrowFileError(errno, "open", path);
    return FileKind::kMissing;
  }
  if (S_ISREG(info.st_mode)) return FileKind::kRegular;
  return S_ISDIR(info.st_mode) ? FileKind::kFolder : FileKind::kSpecial;
}

std::unique_ptr<FileWriter> OpenLocalWriter(const std::string& path, WriteMode mode) {
  if (mode == WriteMode::kCreate)
    return std::make_unique<PlainWriter>(CreateFile(path, kUsualMode, path), path);
  // The kernel follows the links first, and so may refuse one that another user planted in a shared folder.
  const FileKind kind = LocalKindOf(path);
  if (kind == FileKind::kFolder) ThrowFileError(EISDIR, "write", path);
  const LinkEnd end = FollowLinks(path);
  if (kind == FileKind::kSpecial || end.own_descriptor >= 0) return OpenStream(path, end.own_descriptor);
  const std::string model = kind == FileKind::kRegular ? path : "";
  if (mode == WriteMode::kAppend)
    return std::make_unique<PlainWriter>(CreateFile(path, kUsualMode, path, O_APPEND), path);
  if (mode == WriteMode::kReplaceName) return OpenReplacement(path, model);
  // A rename asks only the folder's permission, and would replace a file that was made read-only.
  if (kind == FileKind::kRegular && faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0)
    ThrowFileError(errno, "write", path);
  return OpenReplacement(end.path, model);
}

std::unique_ptr<FileWriter> OpenReplacement(const std::string& path, const std::string& model) {
  auto writer = std::make_unique<ReplacingWriter>(path, TemporaryNameFor(path),
                                                  model.empty() ? kUsualMode : kPrivateMode);
  if (!model.empty()) writer->TakePermissionsOf(model);
  return writer;
}

std::string TemporaryNameFor(const std::string& path) {
  // The suffix must fit in a name's 255 bytes.
  constexpr size_t kLongestStem = 200;
  const size_t excess = NameOf(path).size() - std::min(NameOf(path).size(), kLongestStem);
  return Cat(std::string_view(path).substr(0, path.size() - excess), ".tempstate", RandomId());
}

}  // namespace runnel
