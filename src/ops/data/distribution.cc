// How a distribution strategy splits one dataset among its workers. Each worker must choose its share as a
// stock one would, or some elements would be read twice and others never.
#include <algorithm>
#include <set>

#include "ops/arguments.h"
#include "ops/data/sequences.h"
#include "ops/sparse/entries.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

// Whether the op is some version of one of these datasets, whose names are parted by spaces.
bool IsOneOf(std::string_view op, std::string_view kinds) {
  const size_t end = op.rfind("Dataset");
  return end != std::string_view::npos &&
         Cat(" ", kinds, " ").find(Cat(" ", op.substr(0, end), " ")) != std::string::npos;
}

constexpr std::string_view kJoins = "Concatenate Zip";
constexpr std::string_view kExpansions = "FlatMap Interleave LegacyParallelInterleave ParallelInterleave";
constexpr std::string_view kKeepBatches =
    "Cache Filter Finalize Model Optimize Options Prefetch Repeat Shard Shuffle ShuffleAndRepeat Skip Take";
constexpr std::string_view kBatches = "Batch MapAndBatch PaddedBatch";
constexpr std::string_view kOthersThatShard =
    "Map MaxIntraOpParallelism ParallelBatch ParallelMap ParseExample PrivateThreadPool Rebatch Window";

// Cuts each batch into one piece for each replica, of which the last may be short or empty.
class SplitIterator : public Iterator {
 public:
  SplitIterator(const DatasetPtr& input, int64_t pieces) : input_(input->Open()), pieces_(pieces) {}

  void Transfer(State& state) override {
    state.Of("rebatch").Keep(next_, batch_).Input(input_);
    State::Check(next_ >= 0 && next_ < pieces_);
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    if (next_ == 0) {
      if (const Pull pull = input_->Next(pump, batch_); pull != Pull::kElement) return pull;
    }
    out.clear();
    for (const Tensor& whole : batch_) {
      Require(whole.rank() > 0,
              "Cannot rebatch dataset: All components must have at least one dimension; batch it");
      const int64_t rows = whole.dim(0);
      const int64_t size = rows / pieces_ + (rows % pieces_ != 0 ? 1 : 0);
      const int64_t first = std::min(next_ * size, rows);
      out.push_back(SliceRows(whole, first, first + std::min(size, rows - first)));
    }
    next_ = (next_ + 1) % pieces_;
    return Pull::kElement;
  }

  IteratorPtr input_;
  int64_t pieces_;
  int64_t next_ = 0;
  Element batch_;
};

Opener SplitBatches(Dataset& dataset) {
  return Opens<SplitIterator>(dataset.Input(), dataset.Positive(1, "num_replicas"));
}

// -1 if it cannot be told.
int64_t BatchSize(const Dataset& dataset) {
  const std::string& op = dataset.recipe.op;
  if (IsOneOf(op, kBatches)) return dataset.Int(IsOneOf(op, "MapAndBatch") ? -3 : 1, "batch_size");
  if (IsOneOf(op, kKeepBatches) || IsOneOf(op, "AssertCardinality")) return BatchSize(*dataset.Input());
  if (!IsOneOf(op, kJoins)) return -1;
  std::set<int64_t> sizes;
  for (const Tensor& input : dataset.recipe.inputs) sizes.insert(BatchSize(*Dataset::From(input)));
  return sizes.size() == 1 ? *sizes.begin() : -1;
}

void ComputeBatchSize(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(BatchSize(*Dataset::From(c.input(0)))));
}

// The same op, with `change` made to each dataset that it takes.
Tensor WithInputsChanged(const Tensor& dataset, const std::function<Tensor(const Tensor&)>& change) {
  Dataset::Recipe recipe = Dataset::From(dataset)->recipe;
  if (recipe.maker == nullptr) return dataset;
  for (Tensor& input : recipe.inputs) {
    if (Dataset::Is(input)) input = change(input);
  }
  return Dataset::Build(std::move(recipe));
}

bool ReadsFiles(const Attrs& attrs, const FunctionLibrary& library, std::set<std::string>& seen) {
  if (!attrs.Has("f") || seen.size() > kMaxNesting || !seen.insert(attrs.Function("f").name).second)
    return false;
  const auto function = library.find(attrs.Function("f").name);
  return function != library.end() && std::ranges::any_of(function->second.nodes, [&](const NodeSpec& node) {
           return IsOneOf(node.op, "CSV ExperimentalCSV FixedLengthRecord TextLine TFRecord") ||
                  (IsOneOf(node.op, kExpansions) && ReadsFiles(node.attrs, library, seen));
         });
}

bool PassesShardsOn(std::string_view op) {
  return IsOneOf(op, Cat(kKeepBatches, " ", kBatches, " ", kOthersThatShard));
}

// Such as from_tensor_slices(datasets).flat_map(lambda d: d).
bool IsExpandedList(const Dataset& dataset) {
  return IsOneOf(dataset.recipe.op, kExpansions) && IsOneOf(dataset.Input()->recipe.op, "Tensor TensorSlice");
}

bool ComesFromExpandedList(const Dataset& dataset) {
  return IsExpandedList(dataset) ||
         (PassesShardsOn(dataset.recipe.op) && ComesFromExpandedList(*dataset.Input()));
}

// Makes a dataset again, as one worker's share.
class Sharder {
 public:
  Sharder(int64_t workers, int64_t index) : workers_(workers), index_(index) {}

  // Throws NOT_FOUND unless every source is a dataset of file names that some function reads.
  Tensor ByFile(const Tensor& tensor) const {
    const DatasetPtr dataset = Dataset::From(tensor);
    const std::string& op = dataset->recipe.op;
    const auto by_file = [this](const Tensor& input) { return ByFile(input); };
    // Its count is that of all the shares together.
    if (IsOneOf(op, "AssertCardinality")) return ByFile(dataset->Argument(0));
    if (IsOneOf(op, kJoins)) return WithInputsChanged(tensor, by_file);
    if (!IsOneOf(op, kExpansions) && !PassesShardsOn(op)) {
      throw NotFound("Found an unshardable source dataset: '", op, "'; set auto_shard_policy to DATA");
    }
    if (IsOneOf(op, kExpansions) && ComesFromExpandedList(*dataset->Input()))
      return AfterExpandedList(*dataset);
    std::set<std::string> seen;
    const auto& functions = dataset->recipe.functions;
    const bool reads = functions && ReadsFiles(dataset->attrs(), functions->library(), seen);
    return dataset->WithInput(reads ? ShareOfFiles(dataset->Argument(0)) : ByFile(dataset->Argument(0)));
  }

  Tensor ByData(const Tensor& tensor, int64_t replicas) const {
    const DatasetPtr dataset = Dataset::From(tensor);
    if (IsOneOf(dataset->recipe.op, "Finalize Options Prefetch")) {
      return dataset->WithInput(ByData(dataset->Argument(0), replicas));
    }
    if (dataset->recipe.op != "RebatchDatasetV2") return ShareOf(tensor);
    // Its sizes differ by worker, and all must cut the batches alike.
    Structure structure = dataset->structure;
    for (PartialShape& shape : structure.shapes) {
      if (!shape.dims.empty()) shape.dims[0] = -1;
    }
    return ShareOf(Dataset::Build({"RebatchDataset",
                                   SplitBatches,
                                   structure.AsAttrs(),
                                   {dataset->Argument(0), Tensor::Scalar(replicas)}}));
  }

  Tensor ByHint(const Tensor& tensor) const {
    const DatasetPtr dataset = Dataset::From(tensor);
    if (dataset->recipe.op == "ShardDataset" && dataset->Int(1, "num_shards") == kShardHint) {
      return ShareOf(ByHint(dataset->Argument(0)));
    }
    return WithInputsChanged(tensor, [this](const Tensor& input) { return ByHint(input); });
  }

 private:
  Tensor ShareOf(const Tensor& dataset) const {
    const std::shared_ptr<Attrs> attrs = Dataset::From(dataset)->structure.AsAttrs();
    attrs->Set("require_non_empty", true);
    return Dataset::Build(
        {"ShardDataset", Shard, attrs, {dataset, Tensor::Scalar(workers_), Tensor::Scalar(index_)}});
  }

  // Before a further expansion, TensorFlow takes the elements of an expanded list to stand for files.
  Tensor AfterExpandedList(const Dataset& dataset) const {
    const DatasetPtr input = dataset.Input();
    return dataset.WithInput(IsExpandedList(*input) ? ShareOfFiles(dataset.Argument(0))
                                                    : AfterExpandedList(*input));
  }

  // Workers would shuffle the names differently, so the shuffle moves behind the shard.
  Tensor ShareOfFiles(const Tensor& names) const {
    DatasetPtr shuffle;
    Tensor share = ShareOf(WithoutShuffles(names, shuffle));
    if (!shuffle) return share;
    Dataset::Recipe recipe = shuffle->recipe;
    const std::shared_ptr<Attrs> attrs = Dataset::From(share)->structure.AsAttrs();
    attrs->Set("reshuffle_each_iteration", shuffle->attrs().Bool("reshuffle_each_iteration"));
    recipe.attrs = attrs;
    recipe.inputs[0] = std::move(share);
    return Dataset::Build(std::move(recipe));
  }

  static Tensor WithoutShuffles(const Tensor& tensor, DatasetPtr& shuffle) {
    const DatasetPtr dataset = Dataset::From(tensor);
    if (!IsOneOf(dataset->recipe.op, "Shuffle")) {
      return WithInputsChanged(tensor, [&](const Tensor& input) { return WithoutShuffles(input, shuffle); });
    }
    shuffle = dataset;
    return WithoutShuffles(dataset->Argument(0), shuffle);
  }

  int64_t workers_;
  int64_t index_;
};

Tensor ShareOfWorker(const Dataset& dataset) {
  enum Policy : int8_t { kOff = -1, kAuto, kFile, kData, kHint };
  const int64_t policy = dataset.attrs().Int("auto_shard_policy");
  const int64_t workers = dataset.Positive(1, "num_workers");
  const int64_t index = dataset.Int(2, "index");
  Require(policy >= kOff && policy <= kHint, policy, " is no auto_shard_policy");
  Require(index >= 0 && index < workers, "index must be between 0 and ", workers - 1, ", but is ", index);
  const Tensor& whole = dataset.Argument(0);
  const Sharder sharder(workers, index);
  if (policy == kOff || (policy == kFile && workers == 1)) return whole;
  if (policy == kHint) return sharder.ByHint(whole);
  try {
    if (policy != kData) return sharder.ByFile(whole);
  } catch (const Error& error) {
    if (policy == kFile || error.code() != Code::kNotFound) throw;
  }
  return sharder.ByData(whole, dataset.attrs().Int("num_replicas"));
}

Opener AutoShard(Dataset& dataset) {
  const DatasetPtr share = Dataset::From(ShareOfWorker(dataset));
  dataset.cardinality = share->cardinality;
  return [share] { return share->Open(); };
}

}  // namespace

void AddDistributionOps(OpRegistry& ops) {
  AddDataset<SplitBatches>(ops, "RebatchDataset(input_dataset: variant, num_replicas: int64)",
                           {kTyped, "use_fallback: bool = true"});
  AddDataset<AutoShard>(ops, "AutoShardDataset(input_dataset: variant, num_workers: int64, index: int64)",
                        {kTyped, "auto_shard_policy: int = 0, num_replicas: int = 0"});
  ops.Add("ComputeBatchSize(input_dataset: variant) -> (batch_size: int64) => {}", ComputeBatchSize);
}

}  // namespace runnel::data
