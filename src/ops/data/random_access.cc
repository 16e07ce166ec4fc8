// Reading a dataset's elements by their places, and the datasets that rest on it.
#include <array>

#include "kernels/cast.h"
#include "ops/arguments.h"
#include "ops/data/fold.h"
#include "ops/data/function.h"
#include "ops/data/seeds.h"
#include "ops/data/sequences.h"
#include "ops/data/slices.h"
#include "ops/random/index_shuffle.h"

namespace runnel::data {
namespace {

int64_t CheckedIndex(const Dataset& dataset, int64_t index) {
  if (dataset.cardinality < 0)
    throw FailedPrecondition("Dataset of unknown or infinite cardinality does not support random access");
  if (index < 0 || index >= dataset.cardinality)
    throw OutOfRange("Index out of range [0, ", dataset.cardinality, "): ", index);
  return index;
}

Element RowOf(const Element& components, int64_t index) {
  Slices rows(components);
  rows.Skip(index);
  Element row;
  rows.Take(row);
  return row;
}

// A dataset of the one element at `index`, which must exist.
Tensor ElementAt(const DatasetPtr& dataset, int64_t index);

// One function says in which element of the input, and where in what the other makes of it, each element is.
class IndexFlatMapIterator : public Iterator {
 public:
  // With `only`, it gives just the element at that place.
  IndexFlatMapIterator(DatasetPtr source, const std::vector<FunctionPtr>& functions,
                       std::optional<int64_t> only)
      : source_(std::move(source)),
        input_(only ? nullptr : source_->Open()),
        map_(functions[0]),
        locate_(functions[1]),
        only_(only),
        next_(only.value_or(0)) {}

  void Transfer(State& state) override {
    state.Of("index_flat_map").Keep(map_, locate_, next_, place_, held_index_, held_).MaybeInput(input_);
    State::Check(place_.empty() || place_.size() == 2);
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    if (only_ && next_ > *only_) return Pull::kEnd;
    if (place_.empty()) {
      if (!locate_.is_started()) locate_.Start(pump, {Tensor::Scalar(next_)});
      if (locate_.Finish(pump).HandOver(out) == Pull::kPending) return Pull::kPending;
      place_ = ReadPlace(out);
    }
    const int64_t index = place_[0];
    if (held_.empty() || index > held_index_) {
      if (!map_.is_started()) {
        if (!input_) input_ = Dataset::From(ElementAt(source_, CheckedIndex(*source_, index)))->Open();
        if (const Pull pull = input_->Next(pump, out); pull != Pull::kElement) return pull;
        map_.Start(pump, std::move(out));
      }
      if (map_.Finish(pump).HandOver(held_) == Pull::kPending) return Pull::kPending;
      held_index_ = index;
    }
    ++next_;
    out = {HeldAt(std::exchange(place_, {})[1])};
    return Pull::kElement;
  }

  static std::vector<int64_t> ReadPlace(const Element& results) {
    const auto is_index = [](const Tensor& result) {
      return (result.dtype() == DType::kInt32 || result.dtype() == DType::kInt64) && result.rank() == 0;
    };
    Require(results.size() == 2 && std::ranges::all_of(results, is_index),
            "`index_map_func` is expected to return two int values: an element's index and an offset in it");
    return {results[0].ToInt(), results[1].ToInt()};
  }

  // The offset picks one of several components, or a row of a single one.
  Tensor HeldAt(int64_t offset) const {
    const bool has_rows = held_.size() == 1;
    if (has_rows && held_[0].rank() == 0) return held_[0];
    const int64_t count = has_rows ? held_[0].dim(0) : std::ssize(held_);
    Require(offset >= 0 && offset < count,
            "`index_flat_map` got invalid `index_map_func` which returns offset ", offset,
            ", but the input element has ", count, " elements");
    return has_rows ? RowOf(held_, offset)[0] : held_[offset];
  }

  DatasetPtr source_;
  IteratorPtr input_;
  Call map_;
  Call locate_;
  std::optional<int64_t> only_;
  int64_t next_;
  // The index and the offset of the next element, once they are known.
  std::vector<int64_t> place_;
  int64_t held_index_ = 0;
  Element held_;
};

Opener IndexFlatMapAt(const Dataset& dataset, std::optional<int64_t> only) {
  return Opens<IndexFlatMapIterator>(
      dataset.Input(), Function::InARow(dataset, 1, {"map_func", "index_map_func"}, "_args"), only);
}

Opener IndexFlatMap(Dataset& dataset) {
  dataset.cardinality = std::max(dataset.Int(-1, "output_cardinality"), kUnknown);
  return IndexFlatMapAt(dataset, std::nullopt);
}

Tensor ElementAt(const DatasetPtr& dataset, int64_t index) {
  if (dataset->source_index) return ElementAt(dataset->Input(), dataset->source_index(index));
  if (dataset->elements) return Dataset::Of(dataset->structure, {dataset->elements->at(index)});
  const std::string& op = dataset->recipe.op;
  Dataset::Recipe recipe = dataset->recipe;
  if (op == "TensorSliceDataset") return Dataset::Of(dataset->structure, {RowOf(recipe.inputs, index)});
  if (op == "IndexFlatMapDataset") return Dataset::Of(dataset->structure, 1, IndexFlatMapAt(*dataset, index));
  if (op == "RangeDataset") {
    const auto value = static_cast<int64_t>(dataset->Int(0, "start") +
                                            static_cast<uint64_t>(index) * dataset->Int(2, "step"));
    return Dataset::Of(dataset->structure, {{CastTo(dataset->structure.types[0], Tensor::Scalar(value))}});
  }
  if (op == "MapDataset" || op.starts_with("ParallelMapDataset"))
    return dataset->WithInput(ElementAt(dataset->Input(), index));
  if (op == "ZipDataset") {
    for (Tensor& input : recipe.inputs) input = ElementAt(Dataset::From(input), index);
    return Dataset::Build(std::move(recipe));
  }
  if (op == "ConcatenateDataset") {
    const int64_t first = dataset->Input()->cardinality;
    return first < 0 || index < first ? ElementAt(dataset->Input(), index)
                                      : ElementAt(dataset->Input(1), index - first);
  }
  if (op.starts_with("BatchDataset") || op == "ParallelBatchDataset") {
    const DatasetPtr input = dataset->Input();
    const int64_t size = dataset->Int(1, "batch_size");
    const int64_t count = input->cardinality < 0 ? size : std::min(size, input->cardinality - index * size);
    return dataset->WithInput(
        Dataset::Of(input->structure, count, Chained(count, [=](int64_t row) {
                      return Dataset::From(ElementAt(input, index * size + row))->Open();
                    })));
  }
  throw FailedPrecondition(op, " does not support random access; apply it afterwards");
}

class GetElementAtIndex : public Fold {
 public:
  using Fold::Fold;

 private:
  IteratorPtr Open(KernelContext& c, const DatasetPtr& dataset) const override {
    const int64_t index = CheckedIndex(*dataset, ReadScalarIndex(c.input(1), "index"));
    return Dataset::From(ElementAt(dataset, index))->Open();
  }
};

class GlobalShuffleIterator : public Iterator {
 public:
  GlobalShuffleIterator(DatasetPtr input, std::shared_ptr<Seeds> seeds)
      : input_(std::move(input)), seeds_(std::move(seeds)) {
    const Philox first = seeds_->ForPass();
    key_ = {static_cast<uint32_t>(first.key), static_cast<uint32_t>(first.high),
            static_cast<uint32_t>(seeds_->ForPass().key)};
  }

  void Transfer(State& state) override {
    state.Of("global_shuffle").Keep(*seeds_, key_[0], key_[1], key_[2], next_);
    State::Check(next_ >= 0);
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    const int64_t count = input_->cardinality;
    if (next_ >= count) return Pull::kEnd;
    Outcome outcome;
    outcome.status = Capture([&] {
      if (!element_) {
        const uint64_t index = count > 1 ? Permuted(next_, count - 1, key_.data(), round_keys_) : 0;
        element_ = Dataset::From(ElementAt(input_, static_cast<int64_t>(index)))->Open();
      }
      outcome.pull = element_->Next(pump, outcome.element);
    });
    if (outcome.pull == Pull::kPending) return outcome.pull;
    element_.reset();
    ++next_;
    return outcome.HandOver(out);
  }

  static constexpr int kRounds = 8;

  DatasetPtr input_;
  std::shared_ptr<Seeds> seeds_;
  std::array<int64_t, kKeyWords> key_{};
  std::vector<uint64_t> round_keys_ = std::vector<uint64_t>(kRounds);
  int64_t next_ = 0;
  IteratorPtr element_;
};

Opener GlobalShuffle(Dataset& dataset) {
  const DatasetPtr input = dataset.Input();
  if (input->cardinality != 0) InContext([&] { ElementAt(input, 0); }, "global_shuffle");
  Require(input->cardinality > 0,
          "`global_shuffle` requires the input dataset to have a non-empty finite cardinality");
  dataset.cardinality = input->cardinality;
  return Opens<GlobalShuffleIterator>(
      input, Seeds::Of(dataset, 1, dataset.attrs().Bool("reshuffle_each_iteration")));
}

}  // namespace

void AddRandomAccessOps(OpRegistry& ops) {
  ops.Add<GetElementAtIndex>(
      "stateful GetElementAtIndex(dataset: variant, index: int64) -> (components: output_types) "
      "where output_types: list(type), output_shapes: list(shape) => {@output_shapes}");
  AddDataset<IndexFlatMap>(
      ops,
      "IndexFlatMapDataset(input_dataset: variant, map_func_other_args: Tmap_func_args, "
      "index_map_func_other_args: Tindex_map_func_args, output_cardinality: int64)",
      {"map_func: func, index_map_func: func, Tmap_func_args: list(type), Tindex_map_func_args: list(type), ",
       kTyped, kNamed});
  AddDataset<GlobalShuffle>(
      ops,
      "GlobalShuffleDataset(input_dataset: variant, seed: int64, seed2: int64, seed_generator: resource)",
      {"reshuffle_each_iteration: bool = true, ", kTyped, kNamed});
}

}  // namespace runnel::data
