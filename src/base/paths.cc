#include "base/paths.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/fixed_locale.h"
#include "base/text.h"

namespace runnel {
namespace {

constexpr std::string_view kSchemeEnd = "://";

// The length of "/", "file:///" or "gs://bucket/" at the start of a path.
size_t RootLength(std::string_view path) {
  const std::string_view scheme = SchemeOf(path);
  if (scheme.empty()) return path.starts_with('/') ? 1 : 0;
  const size_t slash = path.find('/', scheme.size() + kSchemeEnd.size());
  return slash == std::string_view::npos ? path.size() : slash + 1;
}

}  // namespace

std::string_view SchemeOf(std::string_view path) {
  const size_t end = path.find(kSchemeEnd);
  if (end == std::string_view::npos || !absl::ascii_isalpha(path[0])) return {};
  // RFC 3986, section 3.1.
  const auto is_allowed = [](char c) { return absl::ascii_isalnum(c) || c == '+' || c == '-' || c == '.'; };
  const std::string_view scheme = path.substr(0, end);
  return std::ranges::all_of(scheme, is_allowed) ? scheme : std::string_view();
}

std::string FolderOf(std::string_view path) {
  const size_t root = RootLength(path);
  path.remove_suffix(NameOf(path).size());
  while (path.size() > root && path.ends_with('/')) path.remove_suffix(1);
  return path.empty() ? "." : std::string(path);
}

std::string_view NameOf(std::string_view path) {
  path.remove_prefix(RootLength(path));
  return path.substr(path.rfind('/') + 1);
}

std::string_view ExtensionOf(std::string_view path) {
  const std::string_view name = NameOf(path);
  const size_t dot = name.rfind('.');
  return dot == std::string_view::npos || dot == 0 ? std::string_view() : name.substr(dot);
}

std::string JoinPath(std::string_view folder, std::string_view name) {
  if (folder.empty() || name.starts_with('/')) return std::string(name);
  return Cat(folder, folder.ends_with('/') ? "" : "/", name);
}

std::string EscapeWildcards(std::string_view path) {
  return absl::StrReplaceAll(ToAbsl(path), {{"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}, {"\\", "\\\\"}});
}

bool MatchesWildcards(const std::string& pattern, const std::string& name) {
  const FixedLocale locale(FixedLocale::kUtf8);
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

}  // namespace runnel
