#include "base/files.h"

#include <absl/strings/str_split.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/error.h"
#include "base/fixed_locale.h"
#include "base/memory_limit.h"
#include "base/paths.h"

namespace runnel {
namespace {

constexpr std::string_view kWildcards = "*?[\\";

// The paths one level below `folders` that fit `part`. A pattern such as "*/../*/.." multiplies them.
std::vector<std::string> Descend(const std::vector<std::string>& folders, const std::string& part,
                                 const FileAccess& files) {
  std::vector<std::string> paths;
  MemoryCharge charge;
  const auto add = [&](std::string path) {
    charge.Add(sizeof(std::string) + path.size());
    paths.push_back(std::move(path));
  };
  for (const std::string& folder : folders) {
    if (part.find_first_of(kWildcards) == std::string::npos) {
      add(JoinPath(folder, part));
      continue;
    }
    for (const std::string& name : FileSystemFor(folder).List(files.Check(folder.empty() ? "." : folder))) {
      if (MatchesWildcards(part, name) && !files.IsDenied(JoinPath(folder, name)))
        add(JoinPath(folder, name));
    }
  }
  return paths;
}

}  // namespace

std::string ReadFile(const std::string& path) {
  const std::unique_ptr<FileReader> file = OpenToRead(path);
  InContext([&] { CheckRoomFor(static_cast<double>(file->size())); }, "cannot read '", path, "'");
  std::string bytes(file->size(), '\0');
  file->ReadAt(0, bytes.size(), bytes.data());
  return bytes;
}

void WriteFileAtomically(const std::string& path, std::string_view bytes, WriteMode mode) {
  const std::unique_ptr<FileWriter> file = OpenToWrite(path, mode);
  file->Append(bytes);
  file->Commit();
}

std::string AbsolutePath(const std::string& path) {
  return SchemeOf(path).empty() ? std::filesystem::absolute(path).string() : path;
}

std::string PrepareToWrite(std::string_view path, const FileAccess& files) {
  std::string checked = files.Check(path);
  if (FileSystemFor(checked).is_remote()) return checked;
  if (KindOfFile(checked) == FileKind::kFolder) ThrowFileError(EISDIR, "write", path);
  InContext([&] { FileSystemFor(checked).CreateFolder(FolderOf(checked)); }, "'", path, "'");
  return checked;
}

std::vector<std::string> MatchingPaths(const std::string& pattern, const FileAccess& files) {
  FileSystem& system = FileSystemFor(pattern);
  const size_t wildcard = pattern.find_first_of(kWildcards);
  // As in TensorFlow, what precedes the first wildcard is kept as written, and a bare name gains "./".
  const size_t fixed = wildcard == std::string::npos ? pattern.size() : pattern.rfind('/', wildcard) + 1;
  std::vector<std::string> paths{(pattern.find('/') == std::string::npos ? "./" : "") +
                                 pattern.substr(0, fixed)};
  for (const absl::string_view part : absl::StrSplit(pattern.c_str() + fixed, '/', absl::SkipEmpty()))
    paths = Descend(paths, std::string(part), files);
  std::erase_if(paths, [&](const std::string& path) {
    const std::string checked = files.Check(path);
    // A store's listing is not asked about again, name by name.
    if (system.is_remote() && NameOf(pattern).find_first_of(kWildcards) != std::string::npos) return false;
    FileKind kind = FileKind::kMissing;
    // A wildcard passes over a folder that may not be entered.
    const Status status = Capture([&] { kind = system.KindOf(checked); });
    if (wildcard == std::string::npos || system.is_remote()) ThrowIfError(status);
    return kind == FileKind::kMissing;
  });
  return paths;
}

void ThrowFileError(int error_number, std::string_view action, std::string_view path) {
  const FixedLocale in_english;
  throw Error(absl::ErrnoToStatusCode(error_number),
              Cat("cannot ", action, " '", path, "': ", std::generic_category().message(error_number)));
}

}  // namespace runnel
