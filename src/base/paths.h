#pragma once

#include <string>
#include <string_view>

namespace runnel {

// The text of paths, which may be URLs. Nothing here looks at a file.

// "gs" for "gs://bucket/name", and empty for a plain path.
std::string_view SchemeOf(std::string_view path);
// What precedes the last name: "." for a bare name. The folder of a root is that root.
std::string FolderOf(std::string_view path);
std::string_view NameOf(std::string_view path);
// With its dot, or empty.
std::string_view ExtensionOf(std::string_view path);
// An absolute `name` stands for itself.
std::string JoinPath(std::string_view folder, std::string_view name);

// A pattern that fits only this path.
std::string EscapeWildcards(std::string_view path);
// Whether a name fits a pattern of `*`, `?` and `[...]`. Both are UTF-8, whatever the host's locale.
bool MatchesWildcards(const std::string& pattern, const std::string& name);

}  // namespace runnel
