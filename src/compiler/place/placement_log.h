#pragma once

#include <cstdio>
#include <string_view>

#include "base/text.h"

namespace runnel {

// One line of log_device_placement.
inline void LogPlacement(std::string_view node, std::string_view op, std::string_view device) {
  std::fputs(Cat(node, ": (", op, "): ", device, "\n").c_str(), stderr);
}

}  // namespace runnel
