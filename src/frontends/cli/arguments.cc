#include "frontends/cli/arguments.h"

#include <fmt/core.h>

#include "base/error.h"

namespace runnel {

NamedFiles SplitAssignments(const std::vector<std::string>& assignments, std::string_view flag,
                            bool needs_file) {
  NamedFiles split;
  for (const std::string& assignment : assignments) {
    const size_t equals = assignment.find('=');
    const bool has_file = equals != std::string::npos;
    Require(has_file ? equals + 1 < assignment.size() : !needs_file, flag, " ", assignment,
            " names no file; write ", flag, " NAME=FILE");
    split.names.push_back(assignment.substr(0, equals));
    split.files.push_back(has_file ? assignment.substr(equals + 1) : "");
  }
  return split;
}

std::string FormatBytes(double bytes) {
  if (bytes < 1e3) return fmt::format("{} B", bytes);
  return bytes < 1e6 ? fmt::format("{:.1f} kB", bytes / 1e3) : fmt::format("{:.1f} MB", bytes / 1e6);
}

}  // namespace runnel
