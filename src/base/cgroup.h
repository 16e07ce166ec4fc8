#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace runnel {

// The folders whose files can limit this process through a controller such as "cpu": its own control group's
// and those above it, in both versions of the hierarchy. Some may not exist. `root` is for tests.
std::vector<std::string> CgroupFolders(std::string_view controller, const std::string& root);

// The whole numbers at the start of a group's file. "max", -1 and a missing file give none.
std::vector<uint64_t> ReadCgroupNumbers(const std::string& path);

}  // namespace runnel
