#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "formats/checkpoint_writer.h"
#include "ops/io/family.h"

namespace runnel {
namespace {

const std::string& ScalarText(const Tensor& tensor, std::string_view what) {
  Require(tensor.rank() == 0, what, " must be a scalar, not ", tensor.shape());
  return tensor.scalar<std::string>();
}

void ReadWholeFile(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(ReadFile(c.device().files.Check(ScalarText(c.input(0), "the file name")))));
}

void WriteWholeFile(KernelContext& c) {
  const std::string& contents = ScalarText(c.input(1), "the contents");
  WriteFileAtomically(PrepareToWrite(ScalarText(c.input(0), "the file name"), c.device().files), contents);
}

// Goes down one part of the pattern at a time, and checks each folder before it lists it.
std::vector<std::filesystem::path> Matches(const std::filesystem::path& pattern, const FileAccess& files) {
  std::vector<std::filesystem::path> paths{pattern.has_parent_path() ? "" : "."};
  std::error_code missing;
  for (const std::filesystem::path& part : pattern) {
    std::vector<std::filesystem::path> deeper;
    for (const std::filesystem::path& folder : paths) {
      if (part.native().find_first_of("*?[\\") == std::string::npos) {
        deeper.push_back(folder / part);
        continue;
      }
      for (const auto& entry : std::filesystem::directory_iterator(
               files.Check(folder.empty() ? "." : folder.native()), missing)) {
        const std::filesystem::path name = entry.path().filename();
        if (fnmatch(part.c_str(), name.c_str(), 0) == 0 && !files.IsDenied((folder / name).native()))
          deeper.push_back(folder / name);
      }
    }
    paths = std::move(deeper);
  }
  std::erase_if(
      paths, [&](const auto& path) { return !std::filesystem::exists(files.Check(path.native()), missing); });
  return paths;
}

void MatchingFiles(KernelContext& c) {
  Require(c.input(0).rank() <= 1, "the patterns must be a scalar or a vector, not ", c.input(0).shape());
  std::vector<std::string> names;
  for (const std::string& pattern : c.input(0).span<std::string>()) {
    if (pattern.empty()) continue;
    for (const std::filesystem::path& path : Matches(pattern, c.device().files)) names.push_back(path);
  }
  std::sort(names.begin(), names.end());
  c.SetOutput(0, Tensor::Vector(names));
}

}  // namespace

void AddFileOps(OpRegistry& ops) {
  // TensorFlow does not mark ReadFile stateful, but folding it would hide a later change to the file.
  ops.Add("stateful ReadFile(filename: string) -> (contents: string)", ReadWholeFile);
  ops.Add("stateful MatchingFiles(pattern: string) -> (filenames: string)", MatchingFiles);
  ops.Add("stateful WriteFile(filename: string, contents: string) -> ()", WriteWholeFile);
}

}  // namespace runnel
