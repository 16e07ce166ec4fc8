#include "base/local_files/local_file_system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/allocator.h"
#include "base/error.h"
#include "base/files.h"
#include "base/local_files/descriptor.h"
#include "base/local_files/permissions.h"
#include "base/local_files/writers.h"
#include "base/paths.h"

namespace runnel {
namespace {

namespace fs = std::filesystem;

// As in TensorFlow, a URL has no escapes.
std::string PlainPath(const std::string& path) {
  if (SchemeOf(path).empty()) return path;
  for (const std::string_view root : {"file:///", "file://localhost/"}) {
    if (path.starts_with(root)) return path.substr(root.size() - 1);
  }
  throw InvalidArgument("'", path, "' names a host; write file:///ABSOLUTE/PATH, with three slashes");
}

// Follows links one component at a time. Unlike weakly_canonical it also follows a link to a missing
// file, and links that a ".." after a missing folder leads back to.
fs::path ResolveLinks(const fs::path& path, int& links_left) {
  fs::path resolved;
  for (const fs::path& part : path) {
    if (part.empty() || part == ".") continue;
    resolved = part == ".." ? resolved.parent_path() : resolved / part;
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(resolved, not_a_link);
    if (not_a_link) continue;
    if (--links_left < 0) ThrowFileError(ELOOP, "resolve", path.native());
    resolved = ResolveLinks(resolved.parent_path() / target, links_left);
  }
  return resolved;
}

class LocalReader : public FileReader {
 public:
  explicit LocalReader(std::string path)
      : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (!descriptor_.is_open()) ThrowFileError(errno, "open", path_);
    struct stat info {};
    if (fstat(descriptor_.get(), &info) != 0 || !S_ISREG(info.st_mode)) {
      throw FailedPrecondition("cannot read '", path_, "': it is ",
                               S_ISDIR(info.st_mode) ? "a folder" : "not a regular file");
    }
    size_ = info.st_size;
  }

  size_t size() const override { return size_; }

  void ReadAt(uint64_t offset, size_t count, void* destination) const override {
    for (size_t filled = 0; filled < count;) {
      const ssize_t got = pread(descriptor_.get(), static_cast<char*>(destination) + filled, count - filled,
                                static_cast<off_t>(offset + filled));
      if (got == 0) throw DataLoss("'", path_, "' shrank while it was read; let its writer finish first");
      if (got < 0 && errno != EINTR) ThrowFileError(errno, "read", path_);
      filled += std::max<ssize_t>(got, 0);
    }
  }

 private:
  std::string path_;
  FileDescriptor descriptor_;
  size_t size_ = 0;
};

void CopyAtomically(const std::string& from, const std::string& to) {
  constexpr size_t kChunkBytes = 1 << 20;
  const LocalReader source(from);
  const std::unique_ptr<FileWriter> copy = OpenReplacement(to, from);
  const Scratch<char> chunk(kChunkBytes);
  for (size_t at = 0; at < source.size(); at += kChunkBytes) {
    const size_t count = std::min(kChunkBytes, source.size() - at);
    source.ReadAt(at, count, chunk.data());
    copy->Append({chunk.data(), count});
  }
  copy->Commit();
}

class LocalLock : public FolderLock {
 public:
  explicit LocalLock(const std::string& folder) : descriptor_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    while (flock(descriptor_.get(), LOCK_EX) != 0 && errno == EINTR) {
    }
  }

 private:
  FileDescriptor descriptor_;
};

class LocalFiles : public FileSystem {
 public:
  std::unique_ptr<FileReader> OpenToRead(const std::string& path) override {
    return std::make_unique<LocalReader>(PlainPath(path));
  }

  std::unique_ptr<FileWriter> OpenToWrite(const std::string& path, WriteMode mode) override {
    return OpenLocalWriter(PlainPath(path), mode);
  }

  FileKind KindOf(const std::string& path) override { return LocalKindOf(PlainPath(path)); }

  std::vector<std::string> List(const std::string& folder) override {
    std::error_code error;
    std::vector<std::string> names;
    for (fs::directory_iterator entry(PlainPath(folder), error), end; !error && entry != end;
         entry.increment(error))
      names.push_back(entry->path().filename());
    const int number = error.value();
    if (error && number != ENOENT && number != ENOTDIR && number != EACCES && number != ELOOP)
      ThrowFileError(number, "list", folder);
    return names;
  }

  std::string Resolve(const std::string& path) override {
    int links_left = kMostLinks;
    return ResolveLinks(fs::absolute(PlainPath(path)), links_left);
  }

  void CreateFolder(const std::string& folder) override {
    const std::string plain = PlainPath(folder);
    std::vector<std::string> parents_of_new;
    for (std::string at = plain; at != FolderOf(at) && LocalKindOf(at) == FileKind::kMissing;
         at = FolderOf(at))
      parents_of_new.push_back(FolderOf(at));
    std::error_code error;
    fs::create_directories(plain, error);
    if (error) ThrowFileError(error.value(), "create the folder", folder);
    for (const std::string& parent : parents_of_new) FlushFolder(parent);
  }

  void Rename(const std::string& from, const std::string& to) override {
    if (rename(PlainPath(from).c_str(), PlainPath(to).c_str()) != 0) ThrowFileError(errno, "replace", to);
  }

  void Duplicate(const std::string& from, const std::string& to) override {
    const std::string source = PlainPath(from);
    const std::string target = PlainPath(to);
    const std::string temporary = TemporaryNameFor(target);
    // Some file systems have no hard links.
    if (linkat(AT_FDCWD, source.c_str(), AT_FDCWD, temporary.c_str(), AT_SYMLINK_FOLLOW) != 0)
      return CopyAtomically(source, target);
    const int failure = rename(temporary.c_str(), target.c_str()) == 0 ? 0 : errno;
    unlink(temporary.c_str());  // A rename onto the same file leaves both names.
    if (failure != 0) ThrowFileError(failure, "replace", to);
  }

  void CopyPermissions(const std::string& from, const std::string& to) override {
    if (KindOf(from) != FileKind::kRegular) return;
    const FileDescriptor file(open(PlainPath(to).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (!file.is_open()) ThrowFileError(errno, "open", to);
    TakePermissions(PlainPath(from), file.get(), to);
  }

  void RemoveFile(const std::string& path) noexcept override {
    Capture([&] { unlink(PlainPath(path).c_str()); }).IgnoreError();
  }

  void RemoveFolder(const std::string& folder) noexcept override {
    Capture([&] { rmdir(PlainPath(folder).c_str()); }).IgnoreError();
  }

  void FlushFolder(const std::string& folder) override {
    const FileDescriptor opened(open(PlainPath(folder).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (opened.is_open() && fsync(opened.get()) == 0) return;
    // A folder may be writable but not readable, and some file systems cannot flush one.
    if (errno != EACCES && errno != EINVAL) ThrowFileError(errno, "flush the folder", folder);
  }

  std::unique_ptr<FolderLock> LockFolder(const std::string& folder) override {
    return std::make_unique<LocalLock>(PlainPath(folder));
  }
};

}  // namespace

FileSystem& LocalFileSystem() {
  static auto* files = new LocalFiles;
  return *files;
}

}  // namespace runnel
