#include "base/file_access.h"

#include <cerrno>

#include "base/error.h"
#include "base/files.h"

namespace runnel {
namespace {

// Both are resolved, so only a root ends in a slash.
bool IsWithin(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) &&
         (folder.ends_with('/') || path.size() == folder.size() || path[folder.size()] == '/');
}

std::string Resolved(std::string_view path) { return FileSystemFor(path).Resolve(std::string(path)); }

}  // namespace

struct FileAccess::Rules {
  struct Denial {
    std::string folder;
    std::string reason;
  };

  // The deepest granted folder that holds `path`, or null.
  const std::string* GrantFor(const std::string& path) const {
    const std::string* deepest = nullptr;
    for (const std::string& folder : granted) {
      if (IsWithin(path, folder) && (deepest == nullptr || folder.size() > deepest->size()))
        deepest = &folder;
    }
    return deepest;
  }

  const Denial* DenialFor(const std::string& path) const {
    const std::string* grant = GrantFor(path);
    for (const Denial& denial : denied) {
      if (IsWithin(path, denial.folder) && (grant == nullptr || denial.folder.size() >= grant->size()))
        return &denial;
    }
    return nullptr;
  }

  bool needs_grant = false;
  std::vector<std::string> granted;
  std::vector<Denial> denied;
};

FileAccess::FileAccess(const std::vector<std::string>& folders) {
  Rules rules{.needs_grant = true};
  for (const std::string& folder : folders) {
    if (!FileSystemFor(folder).is_remote() && !FileExists(folder)) ThrowFileError(ENOENT, "allow", folder);
    rules.granted.push_back(Resolved(folder));
  }
  rules_ = std::make_shared<Rules>(std::move(rules));
}

void FileAccess::DenyFolders(const std::vector<std::string>& folders, const std::string& reason) {
  Rules rules = rules_ ? *rules_ : Rules();
  for (const std::string& folder : folders) rules.denied.push_back({Resolved(folder), reason});
  rules_ = std::make_shared<Rules>(std::move(rules));
}

std::string FileAccess::Check(std::string_view path) const {
  Require(!path.empty(), "a path is empty");
  FileSystem& system = FileSystemFor(path);
  if (!rules_) return std::string(path);
  std::string resolved = system.Resolve(std::string(path));
  if (const Rules::Denial* denial = rules_->DenialFor(resolved))
    throw PermissionDenied("'", path, "' may not be used: ", denial->reason);
  if (!rules_->needs_grant || rules_->GrantFor(resolved) != nullptr) return resolved;
  throw PermissionDenied("'", path, "' is outside the folders that this server may use; ",
                         "start it with --allow-path FOLDER to add one");
}

bool FileAccess::IsDenied(std::string_view path) const {
  return rules_ && !rules_->denied.empty() && rules_->DenialFor(Resolved(path)) != nullptr;
}

}  // namespace runnel
