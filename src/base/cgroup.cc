#include "base/cgroup.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace runnel {

std::vector<std::string> CgroupFolders(std::string_view controller, const std::string& root) {
  std::vector<std::string> folders;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // The fields are a number, the controllers and the group. Version 2 names no controller.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    std::filesystem::path mount = root + "/sys/fs/cgroup";
    if (!fields[1].empty()) {
      if (std::ranges::find(controllers, controller) == controllers.end()) continue;
      mount /= controller;
    }
    for (auto group = std::filesystem::path(fields[2]).relative_path();; group = group.parent_path()) {
      folders.push_back(mount / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

std::vector<uint64_t> ReadCgroupNumbers(const std::string& path) {
  std::vector<uint64_t> numbers;
  std::ifstream file(path);
  uint64_t number = 0;
  for (std::string word; file >> word && absl::SimpleAtoi(word, &number);) numbers.push_back(number);
  return numbers;
}

}  // namespace runnel
