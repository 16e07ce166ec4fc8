#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace runnel {

// Which files a graph may touch. Every kernel passes each path that it opens through Check.
class FileAccess {
 public:
  // Any path: for a model that the user runs in their own process.
  FileAccess() = default;
  // Only what lies under these folders, which must exist unless they are in a bucket.
  explicit FileAccess(const std::vector<std::string>& folders);

  // Refuses what lies under `folders`, even inside a granted folder, but not in a deeper one that was granted
  // by name. The error reads "'PATH' may not be used: REASON". Copies made earlier are not affected.
  void DenyFolders(const std::vector<std::string>& folders, const std::string& reason);

  // Returns the path to open, or throws PERMISSION_DENIED. The file need not exist yet. Symbolic links
  // are resolved, so check the very file that is opened, not just its folder or prefix.
  std::string Check(std::string_view path) const;
  // Whether DenyFolders covers `path`. A wildcard passes over such a path.
  bool IsDenied(std::string_view path) const;

 private:
  struct Rules;

  // Null allows everything.
  std::shared_ptr<const Rules> rules_;
};

}  // namespace runnel
