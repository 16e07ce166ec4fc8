#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_access.h"
#include "base/file_system.h"

namespace runnel {

// Common uses of the file system that a path's scheme chooses.

inline std::unique_ptr<FileReader> OpenToRead(const std::string& path) {
  return FileSystemFor(path).OpenToRead(path);
}
inline std::unique_ptr<FileWriter> OpenToWrite(const std::string& path,
                                               WriteMode mode = WriteMode::kReplaceFile) {
  return FileSystemFor(path).OpenToWrite(path, mode);
}
inline FileKind KindOfFile(const std::string& path) { return FileSystemFor(path).KindOf(path); }
inline bool FileExists(const std::string& path) { return KindOfFile(path) != FileKind::kMissing; }

// Throws RESOURCE_EXHAUSTED if the file would not fit in the memory limit.
std::string ReadFile(const std::string& path);
void WriteFileAtomically(const std::string& path, std::string_view bytes,
                         WriteMode mode = WriteMode::kReplaceFile);

// The path as a process with another working directory must be given it. A URL is left as it is.
std::string AbsolutePath(const std::string& path);

// Checks `path`, creates the folders above it, and returns the path to write.
std::string PrepareToWrite(std::string_view path, const FileAccess& files);

// The existing paths that fit a pattern with wildcards in any of its parts, in no order.
std::vector<std::string> MatchingPaths(const std::string& pattern, const FileAccess& files);

// Throws the Error that suits `error_number`: "cannot <action> '<path>': <cause>".
[[noreturn]] void ThrowFileError(int error_number, std::string_view action, std::string_view path);

}  // namespace runnel
