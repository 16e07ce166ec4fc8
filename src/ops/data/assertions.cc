#include "ops/data/assertions.h"

#include <re2/re2.h>

namespace runnel::data {
namespace {

// "Map" for "MapDataset" and "MapDatasetV2".
std::string_view KindOfOp(std::string_view op) {
  op = op.substr(0, op.rfind("Dataset"));
  return op.size() > 2 && op[op.size() - 2] == 'V' ? op.substr(0, op.size() - 2) : op;
}

// `neighbours` are the ops on one side of the assertion, from the nearest.
void CheckNeighbours(const Dataset& assertion, const std::vector<std::string_view>& neighbours,
                     bool are_next) {
  const std::span<const std::string> asserted = assertion.Argument(1).span<std::string>();
  Require(asserted.size() <= neighbours.size(), "Asserted ", are_next ? "next " : "previous ",
          asserted.size(), " transformations but encountered only ", neighbours.size(), ".");
  for (size_t offset = 0; offset < asserted.size(); ++offset) {
    std::string name = asserted[offset];
    // assert_prev gives a NameAttrList as text.
    if (!are_next) RE2::PartialMatch(asserted[offset], "name: \"(\\w+)\"", &name);
    const std::string_view found = neighbours[offset];
    Require(KindOfOp(name) == KindOfOp(found), "Asserted transformation matching ", name, " at offset ",
            offset, " but encountered ", are_next ? KindOfOp(found) : found, " transformation instead.");
  }
}

// `readers` are the ops that lead from the end of the pipeline to `dataset`.
void CheckAssertionsUnder(const Dataset& dataset, std::vector<std::string_view>& readers) {
  const std::string& op = dataset.recipe.op;
  if (op == "AssertNextDataset") CheckNeighbours(dataset, {readers.rbegin(), readers.rend()}, true);
  if (op == "AssertPrevDataset") {
    std::vector<std::string_view> sources;
    for (const Dataset* at = &dataset; !at->recipe.inputs.empty() && Dataset::Is(at->Argument(0));)
      sources.push_back((at = at->Input().get())->recipe.op);
    CheckNeighbours(dataset, sources, false);
  }
  const bool is_listed = op != "OptionsDataset";
  if (is_listed) readers.push_back(op);
  for (const Tensor& input : dataset.recipe.inputs) {
    if (Dataset::Is(input)) CheckAssertionsUnder(*Dataset::From(input), readers);
  }
  if (is_listed) readers.pop_back();
}

}  // namespace

void CheckAssertions(const Dataset& pipeline, const DataOptions& options) {
  std::vector<std::string_view> readers;
  if (!options.is_rewritten) CheckAssertionsUnder(pipeline, readers);
}

void AddAssertionOps(OpRegistry& ops) {
  AddDataset<PassThrough>(ops, "AssertNextDataset(input_dataset: variant, transformations: string)",
                          {kTyped});
  AddDataset<PassThrough>(ops, "AssertPrevDataset(input_dataset: variant, transformations: string)",
                          {kTyped});
}

}  // namespace runnel::data
