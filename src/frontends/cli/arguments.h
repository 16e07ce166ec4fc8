#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "frontends/cli/commands.h"

namespace runnel {

struct NamedFiles {
  std::vector<std::string> names;
  std::vector<std::string> files;
};

// The values of a flag that takes NAME=FILE. A file that is left out is empty.
NamedFiles SplitAssignments(const std::vector<std::string>& assignments, std::string_view flag,
                            bool needs_file);

// "12 B", "3.4 kB", "5.6 MB".
std::string FormatBytes(double bytes);

}  // namespace runnel
