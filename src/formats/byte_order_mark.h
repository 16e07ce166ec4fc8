#pragma once

#include <string_view>

namespace runnel {

inline constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

// A mark does not show in a message, so this gives a clause to say that `text` begins with one, or nothing.
constexpr std::string_view ExplainByteOrderMark(std::string_view text) {
  if (text.starts_with(kUtf8Mark))
    return "it begins with a byte-order mark; save the file as UTF-8 without one";
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    return "it is UTF-16 text; save it as UTF-8";
  return {};
}

}  // namespace runnel
