#include <algorithm>

#include "base/files.h"
#include "base/memory_limit.h"
#include "ops/arguments.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

void ReadWholeFile(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(ReadFile(c.device().files.Check(
                     WithRank(c.input(0), 0, "the file name").scalar<std::string>()))));
}

void WriteWholeFile(KernelContext& c) {
  const std::string& contents = WithRank(c.input(1), 0, "the contents").scalar<std::string>();
  WriteFileAtomically(
      PrepareToWrite(WithRank(c.input(0), 0, "the file name").scalar<std::string>(), c.device().files),
      contents);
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
