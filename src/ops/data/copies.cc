#include "ops/data/copies.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "base/hash.h"
#include "ops/data/dataset.h"

namespace runnel::data {
namespace {

using SeenDatasets = absl::flat_hash_set<const Dataset*>;

// Nothing if the dataset can stay as it is.
std::optional<Tensor> WithoutSharing(const Tensor& tensor, SeenDatasets& seen) {
  if (!Dataset::Is(tensor)) return std::nullopt;
  const DatasetPtr dataset = Dataset::From(tensor);
  // In TensorFlow, the copies of this cache share its elements.
  if (!dataset->may_draw || dataset->recipe.maker == nullptr || dataset->recipe.op == "CacheDatasetV2")
    return std::nullopt;
  Dataset::Recipe recipe = dataset->recipe;
  bool has_changed = !seen.insert(dataset.get()).second;
  if (has_changed) recipe.copy = RandomId();
  for (Tensor& input : recipe.inputs) {
    if (std::optional<Tensor> copy = WithoutSharing(input, seen)) {
      input = *std::move(copy);
      has_changed = true;
    }
  }
  return has_changed ? std::optional(Dataset::Build(std::move(recipe))) : std::nullopt;
}

}  // namespace

void CopySharedDatasets(std::vector<Tensor>& inputs) {
  if (std::ranges::count_if(inputs, Dataset::Is) < 2) return;
  SeenDatasets seen;
  // The originals outlive `seen`, so that no copy can take the address of one.
  const std::vector<Tensor> originals = inputs;
  for (Tensor& input : inputs) {
    if (std::optional<Tensor> copy = WithoutSharing(input, seen)) input = *std::move(copy);
  }
}

}  // namespace runnel::data
