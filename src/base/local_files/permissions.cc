#include "base/local_files/permissions.h"

#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <vector>

#include "base/files.h"

namespace runnel {
namespace {

constexpr char kAccessList[] = "system.posix_acl_access";

// With a list, the mode's group bits are a mask. Without the list they would open the file to its group.
void CopyAccessList(const std::string& model, int descriptor, const std::string& path) {
  std::vector<char> list(XATTR_SIZE_MAX);
  const ssize_t size = getxattr(model.c_str(), kAccessList, list.data(), list.size());
  if (size <= 0) {
    // The new file may have inherited one from its folder.
    fremovexattr(descriptor, kAccessList);
  } else if (fsetxattr(descriptor, kAccessList, list.data(), size, 0) != 0) {
    ThrowFileError(errno, "keep the access control list of", path);
  }
}

}  // namespace

void TakePermissions(const std::string& model, int descriptor, const std::string& path) {
  struct stat info {};
  if (stat(model.c_str(), &info) != 0) ThrowFileError(errno, "keep the mode of", path);
  // Only root may give a file away, and others may choose only among their own groups.
  const bool keeps_group = fchown(descriptor, info.st_uid, info.st_gid) == 0 ||
                           fchown(descriptor, static_cast<uid_t>(-1), info.st_gid) == 0;
  mode_t mode = info.st_mode & ACCESSPERMS;
  // Another group gets no more than everyone had.
  if (!keeps_group) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  CopyAccessList(model, descriptor, path);
  // A file system with no modes, such as FAT, refuses.
  if (fchmod(descriptor, mode) != 0 && errno != EPERM && errno != EOPNOTSUPP)
    ThrowFileError(errno, "keep the mode of", path);
}

}  // namespace runnel
