#pragma once

#include <string>
#include <vector>

#include "base/file_access.h"
#include "cluster/transport/access.h"

namespace runnel {

// What a task's graphs may touch: `folders`, less the files that guard the task itself. The folder "." is the
// default grant, which is left out when it is a home folder or lies above one.
FileAccess GrantFolders(std::vector<std::string> folders, const Access& access);

// Folders that a user has named, for GrantFolders: among them "." is granted wherever it is.
std::vector<std::string> NamedFolders(std::vector<std::string> folders);

}  // namespace runnel
