#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace runnel {

// Everything here throws an Error that names the path: NOT_FOUND, PERMISSION_DENIED and so on.

enum class FileKind : uint8_t { kMissing, kRegular, kFolder, kSpecial };

class FileReader {
 public:
  virtual ~FileReader() = default;

  // When it was opened.
  virtual size_t size() const = 0;
  // Throws DATA_LOSS if the file ends first.
  virtual void ReadAt(uint64_t offset, size_t count, void* destination) const = 0;
};

class FileWriter {
 public:
  virtual ~FileWriter() = default;

  virtual void Append(std::string_view bytes) = 0;
  // Makes what was appended durable. Only a file from kCreate or kAppend may be used afterwards.
  virtual void Commit() = 0;
  // Lets readers see what was appended to such a file, where that is not so at once.
  virtual void Publish() {}
};

enum class WriteMode : uint8_t {
  // Through any symbolic link. A regular file appears whole at Commit or not at all, with the permissions of
  // the one that it replaces. A pipe or a device gets the bytes as they come.
  kReplaceFile,
  // The same, but a symbolic link to a regular file is itself replaced, and that file is kept.
  kReplaceName,
  // A new file that readers see grow. A name that is taken is ALREADY_EXISTS.
  kCreate,
  // At the end of a file, which is made if it is missing.
  kAppend,
};

// Held until it is destroyed.
class FolderLock {
 public:
  virtual ~FolderLock() = default;
};

// The files of one URL scheme. Each function takes whole paths, scheme included.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  // Whether each call crosses a network: a rename copies, and a write that fails may still have happened.
  virtual bool is_remote() const { return false; }

  // Only a regular file, since reading a pipe or a device may never end.
  virtual std::unique_ptr<FileReader> OpenToRead(const std::string& path) = 0;
  virtual std::unique_ptr<FileWriter> OpenToWrite(const std::string& path, WriteMode mode) = 0;

  // Of what a link leads to.
  virtual FileKind KindOf(const std::string& path) = 0;
  // The names in a folder, in no order. There are none if it is missing or may not be read.
  virtual std::vector<std::string> List(const std::string& folder) = 0;
  // The one spelling of a path that need not exist: absolute, and free of links, "." and "..".
  virtual std::string Resolve(const std::string& path) = 0;

  // With those above it, durably.
  virtual void CreateFolder(const std::string& folder) = 0;
  // These two replace the name `to` atomically. Duplicate also keeps `from`.
  virtual void Rename(const std::string& from, const std::string& to) = 0;
  virtual void Duplicate(const std::string& from, const std::string& to) = 0;
  // Opens `to` to the same users as `from`, if that is a regular file.
  virtual void CopyPermissions(const std::string& from, const std::string& to) = 0;
  // These two leave what they cannot remove, such as a folder that is not empty.
  virtual void RemoveFile(const std::string& path) noexcept = 0;
  virtual void RemoveFolder(const std::string& folder) noexcept = 0;

  // Until then, a power cut may undo the renames in the folder, in any order.
  virtual void FlushFolder(const std::string& folder) = 0;
  // Makes threads and processes take turns, where the storage has locks.
  virtual std::unique_ptr<FolderLock> LockFolder(const std::string& folder) = 0;
};

// Plain paths and file:// URLs are local, and s3:// and gs:// are object storage. Any other scheme is
// UNIMPLEMENTED.
FileSystem& FileSystemFor(std::string_view path);

}  // namespace runnel
