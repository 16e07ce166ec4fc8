#pragma once

#include <cstdint>
#include <string>

namespace runnel::serving {

// Changes when a file under `folder` comes or goes, or changes in size or near either end. It never throws.
uint64_t FingerprintFolder(const std::string& folder);

}  // namespace runnel::serving
