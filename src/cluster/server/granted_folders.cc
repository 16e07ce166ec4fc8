#include "cluster/server/granted_folders.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "base/log.h"
#include "base/text.h"

namespace runnel {
namespace {

namespace fs = std::filesystem;

constexpr size_t kPasswordEntryBytes = 16 << 10;

// Listing a network's users could take minutes, so of those it asks only for this process's and `folder`'s.
std::vector<fs::path> HomeFolders(const fs::path& folder) {
  std::vector<fs::path> homes{"/", "/home"};
  if (folder.parent_path() == "/home") homes.push_back(folder);
  if (const char* home = std::getenv("HOME")) homes.emplace_back(home);
  std::vector<char> text(kPasswordEntryBytes);
  passwd entry{};
  passwd* found = nullptr;
  struct stat facts {};
  for (const uid_t user : {geteuid(), stat(folder.c_str(), &facts) == 0 ? facts.st_uid : geteuid()}) {
    if (getpwuid_r(user, &entry, text.data(), text.size(), &found) == 0 && found != nullptr)
      homes.emplace_back(entry.pw_dir);
  }
  const std::unique_ptr<FILE, int (*)(FILE*)> local_users(std::fopen("/etc/passwd", "re"), std::fclose);
  while (local_users && fgetpwent_r(local_users.get(), &entry, text.data(), text.size(), &found) == 0)
    homes.emplace_back(entry.pw_dir);
  return homes;
}

bool HoldsAHome(const fs::path& folder) {
  return std::ranges::any_of(HomeFolders(folder), [&](const fs::path& home) {
    std::error_code missing;
    // Homes are often reached through links, and the folder of such a link lies above the home too.
    for (fs::path path : {home.lexically_normal(), fs::canonical(home, missing)}) {
      for (; !missing && path.has_relative_path(); path = path.parent_path()) {
        std::error_code unreadable;
        if (path.is_absolute() && fs::equivalent(path, folder, unreadable)) return true;
      }
    }
    return folder == folder.root_path();
  });
}

void DenyTlsFiles(const TlsIdentity& tls, FileAccess& files) {
  // The key may be a link into another folder, as in a Kubernetes secret.
  std::error_code is_a_pipe;
  std::vector<std::string> folders{fs::absolute(tls.key_path).parent_path()};
  if (const fs::path target = fs::canonical(tls.key_path, is_a_pipe); !is_a_pipe)
    folders.push_back(target.parent_path());
  files.DenyFolders(folders, "its folder holds this task's TLS key; keep keys in a folder of their own");
  files.DenyFolders(
      {tls.certificate_path, tls.authority_path, fs::path(tls.authority_path).replace_extension("key")},
      "it decides who may call this task");
}

}  // namespace

FileAccess GrantFolders(std::vector<std::string> folders, const Access& access) {
  std::error_code is_deleted;
  if (const fs::path here = fs::current_path(is_deleted);
      !is_deleted && std::ranges::count(folders, ".") > 0 && HoldsAHome(here)) {
    std::erase(folders, ".");
    if (folders.empty()) {
      LogInfo(Cat("graphs can use no files, since the working directory '", here.native(),
                  "' is a home folder or lies above one; name their folders with --allow-path"));
    }
  }
  FileAccess files(folders);
  if (access.tls) DenyTlsFiles(*access.tls, files);
  // UCX reads this file from the working directory as it loads, and it can name libraries to load.
  if (!is_deleted) files.DenyFolders({"ucx.conf"}, "it configures this task's transport");
  return files;
}

std::vector<std::string> NamedFolders(std::vector<std::string> folders) {
  std::ranges::replace(folders, ".", "./");
  return folders;
}

}  // namespace runnel
