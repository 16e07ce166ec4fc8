#include "formats/model_folder.h"

#include <absl/strings/numbers.h>

#include <algorithm>

#include "base/files.h"
#include "base/paths.h"

namespace runnel {

std::string SavedModelFileIn(const std::string& folder) {
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (FileExists(JoinPath(folder, name))) return JoinPath(folder, name);
  }
  return {};
}

VersionFolders ListVersionFolders(const std::string& folder) {
  std::vector<std::string> names = FileSystemFor(folder).List(folder);
  // So that of "7" and "007" the same one always counts.
  std::ranges::sort(names);
  VersionFolders versions;
  for (const std::string& name : names) {
    if (int64_t number = 0; absl::SimpleAtoi(name, &number) && number >= 0)
      versions[number] = JoinPath(folder, name);
  }
  return versions;
}

}  // namespace runnel
