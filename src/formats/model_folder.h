#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace runnel {

// The path of a SavedModel's graph, or nothing if `folder` has none.
std::string SavedModelFileIn(const std::string& folder);

// What lies in `folder` under a number, as a model server's versions do. The highest comes first.
using VersionFolders = std::map<int64_t, std::string, std::greater<>>;
VersionFolders ListVersionFolders(const std::string& folder);

}  // namespace runnel
