#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_access.h"

namespace runnel {

// Everything here throws an Error that names the path: NOT_FOUND, PERMISSION_DENIED and so on.

std::string ReadFile(const std::string& path);

// A regular file, open for reading. Pipes and devices are refused, since reading them may never end.
class InputFile {
 public:
  explicit InputFile(std::string path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  // When it was opened.
  size_t size() const { return size_; }
  // Throws DATA_LOSS if the file ends first.
  void ReadAt(uint64_t offset, size_t count, void* destination) const;

 private:
  friend class MappedFile;

  std::string path_;
  int descriptor_;
  size_t size_ = 0;
};

// A regular file mapped read-only. The process dies if the file shrinks, so a server uses InputFile.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

// A file that appears at `path` whole or not at all. Without Commit, nothing is left behind.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void Append(std::string_view bytes);
  // Flushes to disk, then renames into place.
  void Commit();

 private:
  std::string path_;
  std::string temporary_path_;
  int descriptor_ = -1;
};

void WriteFileAtomically(const std::string& path, std::string_view bytes);

// Throws the Error that suits `error_number`: "cannot <action> '<path>': <cause>".
[[noreturn]] void ThrowFileError(int error_number, std::string_view action, std::string_view path);

}  // namespace runnel
