#include "base/file_system.h"

#include "base/error.h"
#include "base/local_files/local_file_system.h"
#include "base/object_storage/object_file_system.h"
#include "base/paths.h"

namespace runnel {

FileSystem& FileSystemFor(std::string_view path) {
  Require(path.find('\0') == std::string_view::npos, "a path holds a NUL byte");
  const std::string_view scheme = SchemeOf(path);
  if (scheme.empty() || scheme == "file") return LocalFileSystem();
  if (scheme == "s3" || scheme == "gs") return ObjectFileSystem();
  throw Unimplemented("File system scheme '", scheme, "' not implemented, for '", path,
                      "'; use a local path, s3:// or gs://");
}

}  // namespace runnel
