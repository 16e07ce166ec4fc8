// Reading a dataset's elements by their places, and the shuffle that rests on it.
#include <array>

#include "kernels/cast.h"
#include "ops/arguments.h"
#include "ops/data/fold.h"
#include "ops/data/seeds.h"
#include "ops/data/sequences.h"
#include "ops/data/slices.h"
#include "ops/random/index_shuffle.h"

namespace runnel::data {
namespace {

// A dataset of the one element at `index`, which must exist.
Tensor ElementAt(const DatasetPtr& dataset, int64_t index) {
  if (dataset->source_index) return ElementAt(dataset->Input(), dataset->source_index(index));
  if (dataset->elements) return Dataset::Of(dataset->structure, {dataset->elements->at(index)});
  const std::string& op = dataset->recipe.op;
  Dataset::Recipe recipe = dataset->recipe;
  if (op == "TensorSliceDataset") {
    Slices rows(recipe.inputs);
    rows.Skip(index);
    Element row;
    rows.Take(row);
    return Dataset::Of(dataset->structure, {row});
  }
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
    const int64_t index = ReadScalarIndex(c.input(1), "index");
    if (dataset->cardinality < 0)
      throw FailedPrecondition("Dataset of unknown or infinite cardinality does not support random access");
    if (index < 0 || index >= dataset->cardinality)
      throw OutOfRange("Index out of range [0, ", dataset->cardinality, "): ", index);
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
  AddDataset<GlobalShuffle>(
      ops,
      "GlobalShuffleDataset(input_dataset: variant, seed: int64, seed2: int64, seed_generator: resource)",
      {"reshuffle_each_iteration: bool = true, ", kTyped, kNamed});
}

}  // namespace runnel::data
