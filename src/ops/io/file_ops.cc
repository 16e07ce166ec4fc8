#include <algorithm>

#include "base/files.h"
#include "base/memory_limit.h"
#include "runtime/registry.h"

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

void MatchingFiles(KernelContext& c) {
  Require(c.input(0).rank() <= 1, "the patterns must be a scalar or a vector, not ", c.input(0).shape());
  CountedVector<std::string> names;
  MemoryCharge charge;
  for (const std::string& pattern : c.input(0).span<std::string>()) {
    if (pattern.empty()) continue;
    for (std::string& path : MatchingPaths(pattern, c.device().files)) {
      charge.AddText(path.size());
      names.push_back(std::move(path));
    }
  }
  std::sort(names.begin(), names.end());
  std::ranges::move(names, c.Allocate(0, {std::ssize(names)}).mutable_data<std::string>());
}

}  // namespace

void AddFileOps(OpRegistry& ops) {
  // TensorFlow does not mark ReadFile stateful, but folding it would hide a later change to the file.
  ops.Add("stateful transient ReadFile(filename: string) -> (contents: string) => {}", ReadWholeFile);
  ops.Add("stateful MatchingFiles(pattern: string) -> (filenames: string) => {?}", MatchingFiles);
  ops.Add("stateful WriteFile(filename: string, contents: string) -> ()", WriteWholeFile);
}

}  // namespace runnel
