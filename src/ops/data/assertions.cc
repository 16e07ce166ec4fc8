#include "ops/data/assertions.h"

#include <re2/re2.h>

#include <algorithm>

#include "ops/all_ops.h"

namespace runnel::data {
namespace {

// What TensorFlow puts at the end of every pipeline.
constexpr std::string_view kRoot = "RootDataset";

// "Map" for "MapDataset" and "MapDatasetV2", and "Take" for "FiniteTake", which is what its iterator is
// called.
std::string_view KindOfOp(std::string_view op) {
  for (const std::string_view variety : {"Finite", "Forever", "Empty", "Memory", "File"}) {
    if (op.starts_with(variety)) op.remove_prefix(variety.size());
  }
  op = op.substr(0, op.rfind("Impl"));
  op = op.substr(0, op.rfind("Dataset"));
  return op.size() > 2 && op[op.size() - 2] == 'V' ? op.substr(0, op.size() - 2) : op;
}

bool IsKindOfStage(std::string_view name) {
  const std::string op = Cat(KindOfOp(name), "Dataset");
  return op == kRoot || AllOps().FindSignature(op) != nullptr;
}

// `neighbours` are the ops on one side of the assertion, from the nearest.
void CheckNeighbours(const Dataset& assertion, const std::vector<std::string_view>& neighbours, bool are_next,
                     bool is_rewritten) {
  std::vector<std::string> names;
  for (const std::string& asserted : assertion.Argument(1).span<std::string>()) {
    names.push_back(asserted);
    // assert_prev gives a NameAttrList as text.
    if (!are_next) RE2::PartialMatch(asserted, "name: \"(\\w+)\"", &names.back());
  }
  // TensorFlow's rewrites could bring about any stages that exist.
  if (is_rewritten && std::ranges::all_of(names, IsKindOfStage)) return;
  Require(names.size() <= neighbours.size(), "Asserted ", are_next ? "next " : "previous ", names.size(),
          " transformations but encountered only ", neighbours.size(), ".");
  const std::string_view quote = are_next ? "" : "'";
  for (size_t offset = 0; offset < names.size(); ++offset) {
    const std::string_view found = neighbours[offset];
    Require(KindOfOp(names[offset]) == KindOfOp(found), "Asserted transformation matching ", quote,
            names[offset], quote, " at offset ", offset, " but encountered ",
            are_next ? KindOfOp(found) : found, " transformation instead.");
  }
}

// `readers` are the ops that lead from the end of the pipeline to `dataset`.
void CheckAssertionsUnder(const Dataset& dataset, std::vector<std::string_view>& readers, bool is_rewritten) {
  const std::string& op = dataset.recipe.op;
  if (op == "AssertNextDataset")
    CheckNeighbours(dataset, {readers.rbegin(), readers.rend()}, true, is_rewritten);
  if (op == "AssertPrevDataset") {
    std::vector<std::string_view> sources;
    for (const Dataset* at = &dataset; !at->recipe.inputs.empty() && Dataset::Is(at->Argument(0));)
      sources.push_back((at = at->Input().get())->recipe.op);
    CheckNeighbours(dataset, sources, false, is_rewritten);
  }
  const bool is_listed = op != "OptionsDataset";
  if (is_listed) readers.push_back(op);
  for (const Tensor& input : dataset.recipe.inputs) {
    if (Dataset::Is(input)) CheckAssertionsUnder(*Dataset::From(input), readers, is_rewritten);
  }
  if (is_listed) readers.pop_back();
}

}  // namespace

void CheckAssertions(const Dataset& pipeline, const DataOptions& options) {
  std::vector<std::string_view> readers{kRoot};
  CheckAssertionsUnder(pipeline, readers, options.is_rewritten);
}

void AddAssertionOps(OpRegistry& ops) {
  AddDataset<PassThrough>(ops, "AssertNextDataset(input_dataset: variant, transformations: string)",
                          {kTyped});
  AddDataset<PassThrough>(ops, "AssertPrevDataset(input_dataset: variant, transformations: string)",
                          {kTyped});
}

}  // namespace runnel::data
