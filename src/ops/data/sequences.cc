// Datasets that choose, join and repeat elements without looking at them.
#include "ops/data/sequences.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "ops/arguments.h"
#include "ops/data/seeds.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

class TakeIterator : public Iterator {
 public:
  TakeIterator(const DatasetPtr& input, int64_t count)
      : input_(count != 0 ? input->Open() : nullptr), left_(count) {}

  void Transfer(State& state) override {
    state.Of("take").Keep(left_).MaybeInput(input_);
    State::Check(input_ || left_ == 0);
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    if (left_ == 0) {
      input_.reset();
      return Pull::kEnd;
    }
    const Pull pull = input_->Next(pump, out);
    if (pull == Pull::kElement && left_ > 0) --left_;
    return pull;
  }

  IteratorPtr input_;
  int64_t left_;  // Negative for all.
};

Opener Take(Dataset& dataset) {
  const int64_t count = dataset.Int(1, "count");
  const int64_t available = dataset.Input()->cardinality;
  dataset.cardinality = available == kUnknown || count < 0 ? available : SureCount(available, count);
  dataset.source_index = std::identity();
  return Opens<TakeIterator>(dataset.Input(), count);
}

// Drops `first` elements, and then `between` after each that it yields.
class SkipIterator : public Iterator {
 public:
  SkipIterator(const Opener& input, int64_t first, int64_t between)
      : input_(input()), to_skip_(first), between_(between) {}

  void Transfer(State& state) override { state.Of("skip").Keep(to_skip_).Input(input_); }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    for (;; --to_skip_) {
      if (const Pull pull = input_->Next(pump, out); pull != Pull::kElement) return pull;
      if (to_skip_ == 0) break;
    }
    to_skip_ = between_;
    return Pull::kElement;
  }

  IteratorPtr input_;
  int64_t to_skip_;
  int64_t between_;
};

Opener Skip(Dataset& dataset) {
  const int64_t count = dataset.Int(1, "count");
  const int64_t available = dataset.Input()->cardinality;
  dataset.cardinality = available < 0 ? available : count < 0 ? 0 : std::max<int64_t>(available - count, 0);
  if (count < 0) return Opens<TakeIterator>(dataset.Input(), 0);
  dataset.source_index = [count](int64_t index) { return index + count; };
  return Skipping(InputOf(dataset), count);
}

// A worker's shard, which yields nothing until it has seen that no shard will be empty.
class FullShardIterator : public Iterator {
 public:
  FullShardIterator(const DatasetPtr& input, int64_t shards, int64_t index)
      : input_(input->Open()), shards_(shards), index_(index) {}

  void Transfer(State& state) override { state.Of("shard").Keep(seen_, own_).Input(input_); }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    while (true) {
      const Pull pull = input_->Next(pump, out);
      Require(pull != Pull::kEnd || !own_, "the dataset has only ", seen_,
              " files or elements, which is not enough for ", shards_,
              " workers; add more, or choose another auto_shard_policy");
      if (pull != Pull::kElement) return pull;
      if (seen_++ % shards_ == index_) own_ = std::move(out);
      if (own_ && seen_ >= shards_) break;
    }
    out = *std::exchange(own_, std::nullopt);
    return Pull::kElement;
  }

  IteratorPtr input_;
  int64_t shards_;
  int64_t index_;
  int64_t seen_ = 0;
  std::optional<Element> own_;
};

class RepeatIterator : public Iterator {
 public:
  RepeatIterator(DatasetPtr source, Opener pass, int64_t count)
      : source_(std::move(source)),
        pass_(std::move(pass)),
        left_(count),
        input_(count != 0 ? pass_() : nullptr) {}

  void Transfer(State& state) override {
    state.Of("repeat").Keep(left_, is_pass_empty_).MaybeInput(input_, pass_);
    // A shuffle that this pass has finished with has no iterator to save its seeds, and the next pass needs
    // them.
    Seeds::TransferAll(*source_, state);
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    while (left_ != 0) {
      if (!input_) input_ = pass_();
      const Pull pull = input_->Next(pump, out);
      is_pass_empty_ &= pull != Pull::kElement;
      if (pull != Pull::kEnd) return pull;
      left_ = left_ > 0 ? left_ - 1 : is_pass_empty_ ? 0 : left_;
      input_.reset();
      is_pass_empty_ = true;
    }
    return Pull::kEnd;
  }

  DatasetPtr source_;
  Opener pass_;
  int64_t left_;
  IteratorPtr input_;
  bool is_pass_empty_ = true;
};

Opener Repeat(Dataset& dataset) {
  const int64_t count = dataset.Int(1, "count");
  Opener pass = PassThrough(dataset);
  dataset.source_index = [size = dataset.cardinality](int64_t index) { return index % size; };
  dataset.cardinality = RepeatedCardinality(dataset.cardinality, count);
  return Repeated(dataset.Input(), std::move(pass), count);
}

class ChainIterator : public Iterator {
 public:
  ChainIterator(int64_t count, std::function<IteratorPtr(int64_t)> open)
      : count_(count), open_(std::move(open)), input_(count > 0 ? open_(0) : nullptr) {}

  void Transfer(State& state) override {
    state.Of("concatenate").Keep(part_);
    State::Check(part_ >= 0 && part_ <= count_);
    if (state.is_restoring() && part_ > 0) input_.reset();
    state.MaybeInput(input_, [this] { return part_ < count_ ? open_(part_) : nullptr; });
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    for (; part_ < count_; ++part_) {
      if (!input_) input_ = open_(part_);
      if (const Pull pull = input_->Next(pump, out); pull != Pull::kEnd) return pull;
      input_.reset();
    }
    return Pull::kEnd;
  }

  int64_t count_;
  std::function<IteratorPtr(int64_t)> open_;
  int64_t part_ = 0;
  IteratorPtr input_;
};

Opener Concatenate(Dataset& dataset) {
  const DatasetPtr first = dataset.Input(0);
  const DatasetPtr second = dataset.Input(1);
  Require(first->structure.types == second->structure.types,
          "the datasets to concatenate have different output_types; cast one of them");
  if (first->cardinality == kInfinite || second->cardinality == kInfinite) {
    dataset.cardinality = kInfinite;
  } else if (first->cardinality >= 0 && second->cardinality >= 0 &&
             first->cardinality <= INT64_MAX - second->cardinality) {
    dataset.cardinality = first->cardinality + second->cardinality;
  }
  return Chained(2, [=](int64_t part) { return (part == 0 ? first : second)->Open(); });
}

// Takes from each input in turn, in the proportions of the weights.
Opener WeightedFlatMap(Dataset& dataset) {
  const auto count = static_cast<int>(dataset.attrs().Int("N"));
  Require(count > 1 && dataset.attrs().Int("M") == count,
          "there must be two or more datasets, each with a weight");
  std::vector<DatasetPtr> inputs;
  std::vector<double> weights;
  for (int index = 0; index < count; ++index) {
    const int64_t size = inputs.emplace_back(dataset.Input(index))->cardinality;
    const double weight =
        weights.emplace_back(WithRank(dataset.Argument(count + index), 0, "a weight").scalar<double>());
    Require(size >= 0 && weight > 0 && std::isfinite(weight), "input ", index,
            " needs a known size and a weight above 0");
  }
  const double heaviest = std::ranges::max(weights);
  const auto scaled = [&](int index) {
    return static_cast<double>(inputs[index]->cardinality) * weights[index] / heaviest;
  };
  int least = 0;
  for (int index = 1; index < count; ++index) least = scaled(index) < scaled(least) ? index : least;
  std::vector<int64_t> sizes;
  dataset.cardinality = 0;
  for (int index = 0; index < count; ++index) {
    const double size = std::floor(scaled(least) * weights[index] / weights[least]);
    Require(size <= static_cast<double>(inputs[index]->cardinality), "Input ", index,
            " needs to have at least ", size, " elements, but has ", inputs[index]->cardinality);
    dataset.cardinality += sizes.emplace_back(static_cast<int64_t>(size));
  }
  return Chained(count,
                 [=](int64_t part) { return std::make_unique<TakeIterator>(inputs[part], sizes[part]); });
}

class ZipIterator : public Iterator {
 public:
  explicit ZipIterator(const std::vector<DatasetPtr>& inputs) {
    for (const DatasetPtr& input : inputs) inputs_.push_back(input->Open());
  }

  void Transfer(State& state) override {
    bool has_ended = inputs_.empty();
    state.Of("zip").Keep(has_ended, next_, joint_);
    if (has_ended) inputs_.clear();
    for (IteratorPtr& input : inputs_) state.Input(input);
  }

 private:
  // After an error the other inputs still advance, which keeps them in step.
  Pull Advance(Pump& pump, Element& out) override {
    for (; next_ < inputs_.size(); ++next_) {
      Outcome part = Outcome::Of(*inputs_[next_], pump);
      if (part.pull == Pull::kPending) return part.pull;
      if (part.pull == Pull::kEnd) inputs_.clear();
      joint_.status.Update(part.status);
      for (Tensor& component : part.element) joint_.element.push_back(std::move(component));
    }
    next_ = 0;
    if (inputs_.empty() && joint_.status.ok()) joint_.pull = Pull::kEnd;
    return std::exchange(joint_, {}).HandOver(out);
  }

  std::vector<IteratorPtr> inputs_;
  size_t next_ = 0;
  Outcome joint_;
};

Opener Zip(Dataset& dataset) {
  std::vector<DatasetPtr> inputs;
  int64_t& shortest = dataset.cardinality = kInfinite;
  for (const Tensor& input : dataset.recipe.inputs) {
    const int64_t count = inputs.emplace_back(Dataset::From(input))->cardinality;
    if (count != kInfinite) shortest = shortest == kInfinite ? count : std::min(shortest, count);
  }
  Require(!inputs.empty(), "there are no datasets to zip");
  return Opens<ZipIterator>(inputs);
}

// Each element of the first input says which of the others gives the next.
class ChoiceIterator : public Iterator {
 public:
  ChoiceIterator(const std::vector<DatasetPtr>& inputs, bool ends_with_any)
      : selector_(inputs[0]->Open()), ends_with_any_(ends_with_any) {
    for (size_t index = 1; index < inputs.size(); ++index) choices_.push_back(inputs[index]->Open());
  }

  void Transfer(State& state) override {
    state.Of("choice").Keep(chosen_, ended_).Input(selector_);
    for (IteratorPtr& choice : choices_) state.MaybeInput(choice);
    State::Check(!chosen_ || (*chosen_ < choices_.size() && choices_[*chosen_]));
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    while (ended_ < (ends_with_any_ ? 1 : choices_.size())) {
      if (!chosen_) {
        if (const Pull pull = selector_->Next(pump, out); pull != Pull::kElement) return pull;
        const int64_t index = out.at(0).scalar<int64_t>();
        Require(index >= 0 && index < std::ssize(choices_), "Selector index out of range: ", index,
                " >= ", choices_.size());
        if (!choices_[index]) continue;
        chosen_ = index;
      }
      IteratorPtr& choice = choices_[*chosen_];
      Outcome outcome = Outcome::Of(*choice, pump);
      if (outcome.pull != Pull::kPending) chosen_.reset();
      if (outcome.pull != Pull::kEnd) return outcome.HandOver(out);
      choice.reset();
      ++ended_;
    }
    return Pull::kEnd;
  }

  IteratorPtr selector_;
  std::vector<IteratorPtr> choices_;
  bool ends_with_any_;
  std::optional<size_t> chosen_;
  size_t ended_ = 0;
};

Opener Choose(Dataset& dataset) {
  std::vector<DatasetPtr> inputs;
  for (const Tensor& input : dataset.recipe.inputs) inputs.push_back(Dataset::From(input));
  Require(inputs.size() > 1, "there are no datasets to choose from");
  Structure{{DType::kInt64}, {PartialShape(Shape())}}.Check(inputs[0]->structure);
  if (std::ranges::all_of(inputs, [](const DatasetPtr& input) { return input->cardinality == kInfinite; })) {
    dataset.cardinality = kInfinite;
  }
  return Opens<ChoiceIterator>(inputs, dataset.attrs().Bool("stop_on_empty_dataset"));
}

class IgnoreErrorsIterator : public Iterator {
 public:
  IgnoreErrorsIterator(const DatasetPtr& input, bool logs) : input_(input->Open()), logs_(logs) {}

  void Transfer(State& state) override { state.Of("ignore_errors").Input(input_); }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    while (true) {
      Outcome outcome = Outcome::Of(*input_, pump);
      if (outcome.status.ok()) return outcome.HandOver(out);
      if (logs_) LogWarning(Cat("a dataset skips an element: ", outcome.status.message()));
    }
  }

  IteratorPtr input_;
  bool logs_;
};

Opener IgnoreErrors(Dataset& dataset) {
  return Opens<IgnoreErrorsIterator>(dataset.Input(), dataset.attrs().Bool("log_warning"));
}

class CountingIterator : public Iterator {
 public:
  CountingIterator(const DatasetPtr& input, int64_t expected) : input_(input->Open()), expected_(expected) {}

  void Transfer(State& state) override { state.Of("assert_cardinality").Keep(seen_).Input(input_); }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    const Pull pull = input_->Next(pump, out);
    if (pull == Pull::kElement) ++seen_;
    if (pull == Pull::kEnd ? seen_ != expected_ : expected_ != kInfinite && seen_ > expected_) {
      const auto elements = [](int64_t count) {
        return Cat(count == kInfinite ? "an infinite number of" : Cat(count),
                   count == 1 ? " element" : " elements");
      };
      throw FailedPrecondition("Input dataset was expected to contain ", elements(expected_),
                               " but contained ", pull == Pull::kEnd ? "only " : "at least ", elements(seen_),
                               "; correct assert_cardinality");
    }
    return pull;
  }

  IteratorPtr input_;
  int64_t expected_;
  int64_t seen_ = 0;
};

Opener AssertCardinality(Dataset& dataset) {
  dataset.cardinality = dataset.Int(1, "cardinality");
  Require(dataset.cardinality >= kUnknown, dataset.cardinality, " is no cardinality");
  dataset.source_index = std::identity();
  return Opens<CountingIterator>(dataset.Input(), dataset.cardinality);
}

}  // namespace

Opener Skipping(Opener input, int64_t count) { return Opens<SkipIterator>(std::move(input), count, 0); }

Opener Chained(int64_t count, std::function<IteratorPtr(int64_t part)> open) {
  return Opens<ChainIterator>(count, std::move(open));
}

Opener Repeated(DatasetPtr source, Opener pass, int64_t count) {
  return Opens<RepeatIterator>(std::move(source), std::move(pass), count);
}

int64_t RepeatedCardinality(int64_t cardinality, int64_t count) {
  return cardinality == 0 || count == 0 ? 0 : count < 0 ? kInfinite : CountTimes(cardinality, count);
}

Opener Shard(Dataset& dataset) {
  if (dataset.Int(1, "num_shards") == kShardHint) {
    return []() -> IteratorPtr {
      throw FailedPrecondition("SHARD_HINT was not filled in; distribute the dataset with the policy HINT");
    };
  }
  const int64_t shards = dataset.Positive(1, "num_shards");
  const int64_t index = dataset.Int(2, "index");
  Require(index >= 0 && index < shards, "Index must be between 0 and ", shards - 1, ", but is ", index);
  const int64_t count = dataset.Input()->cardinality;
  dataset.cardinality = count < 0 ? count : count / shards + (index < count % shards ? 1 : 0);
  dataset.source_index = [=](int64_t place) { return index + place * shards; };
  if (dataset.attrs().Bool("require_non_empty"))
    return Opens<FullShardIterator>(dataset.Input(), shards, index);
  return Opens<SkipIterator>(InputOf(dataset), index, shards - 1);
}

void AddSequenceOps(OpRegistry& ops) {
  AddDataset<Take>(ops, "TakeDataset(input_dataset: variant, count: int64)", {kTyped, kNamed});
  AddDataset<Skip>(ops, "SkipDataset(input_dataset: variant, count: int64)", {kTyped, kNamed});
  AddDataset<Repeat>(ops, "RepeatDataset(input_dataset: variant, count: int64)", {kTyped, kNamed});
  AddDataset<Shard>(ops, "ShardDataset(input_dataset: variant, num_shards: int64, index: int64)",
                    {"require_non_empty: bool = false, ", kTyped, kNamed});
  AddDataset<Concatenate>(ops, "ConcatenateDataset(input_dataset: variant, another_dataset: variant)",
                          {kTyped, kNamed});
  AddDataset<WeightedFlatMap>(ops, "WeightedFlatMapDataset(input_datasets: N * variant, weights: M * double)",
                              {kTyped, kNamed, "N: int, M: int"});
  AddDataset<Zip>(ops, "ZipDataset(input_datasets: N * variant)", {kTyped, kNamed, "N: int"});
  AddDataset<Choose>(
      ops, "DirectedInterleaveDataset(selector_input_dataset: variant, data_input_datasets: N * variant)",
      {kTyped, "N: int, stop_on_empty_dataset: bool = false"});
  AddDataset<IgnoreErrors>(ops, "IgnoreErrorsDataset(input_dataset: variant)",
                           {kTyped, "log_warning: bool = false"});
  AddDataset<AssertCardinality>(ops, "AssertCardinalityDataset(input_dataset: variant, cardinality: int64)",
                                {kTyped});
}

}  // namespace runnel::data
