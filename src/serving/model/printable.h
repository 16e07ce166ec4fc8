#pragma once

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>

#include <string>
#include <string_view>

#include "base/log.h"
#include "base/text.h"

namespace runnel::serving {

// With its control characters escaped, so that a name cannot begin a line of its own or steer a terminal.
inline std::string Printable(std::string_view text) {
  return absl::StrReplaceAll(absl::Utf8SafeCHexEscape(ToAbsl(text)), {{"\\'", "'"}, {"\\\"", "\""}});
}

inline void LogPrintable(std::string_view warning) { LogWarning(Printable(warning)); }

}  // namespace runnel::serving
