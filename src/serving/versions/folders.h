#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace runnel::serving {

// The folders under `base_path` that a number names. A SavedModel's own folder is its version 1.
std::map<int64_t, std::string> ListVersionFolders(const std::string& base_path);

// Changes when a file under `folder` comes or goes, or changes in size or near either end. It never throws.
uint64_t FingerprintFolder(const std::string& folder);

}  // namespace runnel::serving
