#include "base/file_access.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/files.h"

namespace runnel {
namespace {

namespace fs = std::filesystem;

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

std::string Resolved(std::string_view path) {
  int links_left = 40;
  return Resolve(fs::absolute(path), links_left);
}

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
    std::error_code error;
    rules.granted.push_back(fs::canonical(folder, error));
    if (error) ThrowFileError(error.value(), "allow", folder);
  }
  rules_ = std::make_shared<Rules>(std::move(rules));
}

void FileAccess::DenyFolders(const std::vector<std::string>& folders, const std::string& reason) {
  Rules rules = rules_ ? *rules_ : Rules();
  for (const std::string& folder : folders) rules.denied.push_back({Resolved(folder), reason});
  rules_ = std::make_shared<Rules>(std::move(rules));
}

std::string FileAccess::Check(std::string_view path) const {
  Require(!path.empty() && path.find('\0') == std::string_view::npos, "a path is empty or holds a NUL byte");
  if (!rules_) return std::string(path);
  std::string resolved = Resolved(path);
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
