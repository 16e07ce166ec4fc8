// Datasets that draw random numbers, from the same streams as TensorFlow's.

#include <numeric>

#include "ops/data/seeds.h"
#include "ops/data/sequences.h"

namespace runnel::data {
namespace {

class ShuffleIterator : public Iterator {
 public:
  ShuffleIterator(const DatasetPtr& input, int64_t capacity, const std::shared_ptr<Seeds>& seeds)
      : draws_(seeds),
        input_(input->Open()),
        capacity_(capacity),
        sure_to_hold_(SureCount(input->cardinality, capacity)) {}

  void Transfer(State& state) override {
    state.Of("shuffle").Keep(draws_, buffer_).MaybeInput(input_);
    if (!state.is_restoring()) return;
    for (const Element& element : buffer_) budget_.Add(element);
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    while (input_ && std::ssize(buffer_) < capacity_) {
      const Pull pull = input_->Next(pump, spare_);
      if (pull == Pull::kPending) return pull;
      if (pull == Pull::kEnd) {
        input_.reset();
      } else {
        budget_.Add(spare_, sure_to_hold_);
        buffer_.push_back(std::move(spare_));
      }
    }
    if (buffer_.empty()) return Pull::kEnd;
    buffer_.front().swap(buffer_[*draws_.Next() % buffer_.size()]);
    spare_ = std::exchange(out, std::move(buffer_.front()));
    spare_.clear();
    buffer_.pop_front();
    budget_.Remove(out);
    return Pull::kElement;
  }

  Draws draws_;
  IteratorPtr input_;
  int64_t capacity_;
  int64_t sure_to_hold_;
  std::deque<Element> buffer_;
  // The reader's last vector, which saves allocating one for each element.
  Element spare_;
  BufferBudget budget_{"the shuffle buffer"};
};

// What random access sees of a shuffle, whatever its buffer. It is drawn when it is first needed.
std::function<int64_t(int64_t)> WholePermutation(int64_t count, std::shared_ptr<Seeds> seeds) {
  struct Drawn {
    std::once_flag once;
    Tensor order;
  };
  return [count, seeds = std::move(seeds), drawn = std::make_shared<Drawn>()](int64_t index) {
    if (count < 0) throw FailedPrecondition("a shuffle of unknown size does not support random access");
    std::call_once(drawn->once, [&] {
      const std::span<int64_t> order =
          (drawn->order = Tensor(DType::kInt64, {count})).mutable_span<int64_t>();
      std::iota(order.begin(), order.end(), 0);
      WordReader words(seeds->Own());
      for (int64_t next = 0; next < count; ++next)
        std::swap(order[next], order[next + *words.Take(1) % (count - next)]);
    });
    return drawn->order.data<int64_t>()[index];
  };
}

Opener Shuffle(Dataset& dataset) {
  // An unknown size stands for all the elements.
  const int64_t capacity =
      dataset.Int(1, "buffer_size") == kUnknown ? INT64_MAX : dataset.Positive(1, "buffer_size");
  dataset.cardinality = dataset.Input()->cardinality;
  const bool has_seeds = dataset.attrs().Has("reshuffle_each_iteration");
  const std::shared_ptr<Seeds> seeds =
      has_seeds ? Seeds::Of(dataset, 2, dataset.attrs().Bool("reshuffle_each_iteration"))
                : Seeds::Kept(dataset);
  if (!seeds) throw NotFound("the seed generator does not exist; make it on the dataset's task");
  dataset.may_draw = true;
  dataset.seeds = seeds;
  dataset.source_index = WholePermutation(dataset.cardinality, seeds);
  return Opens<ShuffleIterator>(dataset.Input(), capacity, seeds);
}

Opener ShuffleAndRepeat(Dataset& dataset) {
  const int64_t count = dataset.Int(4, "count");
  Require(count > 0 || count == -1, "count must be greater than zero or -1, but is ", count);
  Opener pass = Shuffle(dataset);
  dataset.source_index = nullptr;
  dataset.cardinality = RepeatedCardinality(dataset.cardinality, count);
  return Repeated(dataset.Input(), std::move(pass), count);
}

class RandomIterator : public Iterator {
 public:
  explicit RandomIterator(const std::shared_ptr<Seeds>& seeds) : draws_(seeds) {}

  void Transfer(State& state) override { state.Of("random").Keep(draws_); }

 private:
  Pull Advance(Pump& /*pump*/, Element& out) override {
    out = {Tensor::Scalar<int64_t>(*draws_.Next())};
    return Pull::kElement;
  }

  Draws draws_;
};

Opener Random(Dataset& dataset) {
  constexpr std::string_view kRerandomize = "rerandomize_each_iteration";
  dataset.cardinality = kInfinite;
  return Opens<RandomIterator>(
      Seeds::Of(dataset, 0, dataset.attrs().Has(kRerandomize) && dataset.attrs().Bool(kRerandomize)));
}

class SamplingIterator : public Iterator {
 public:
  SamplingIterator(const DatasetPtr& input, float rate, const std::shared_ptr<Seeds>& seeds)
      : input_(input->Open()), rate_(rate), draws_(seeds) {}

  void Transfer(State& state) override { state.Of("sampling").Keep(draws_).Input(input_); }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    Pull pull = Pull::kElement;
    while ((pull = input_->Next(pump, out)) == Pull::kElement &&
           !(UnitInterval<float>(draws_.Next()) < rate_)) {
    }
    return pull;
  }

  IteratorPtr input_;
  float rate_;
  Draws draws_;
};

Opener Sample(Dataset& dataset) {
  return Opens<SamplingIterator>(dataset.Input(), dataset.Argument(1).scalar<float>(),
                                 Seeds::Of(dataset, 2, false));
}

}  // namespace

void AddShuffleOps(OpRegistry& ops) {
  constexpr std::string_view kInputs =
      "(input_dataset: variant, buffer_size: int64, seed: int64, seed2: int64";
  const std::string attrs = Cat("reshuffle_each_iteration: bool = true, ", kTyped, kNamed);
  AddDataset<Shuffle>(ops, Cat("ShuffleDataset", kInputs, ")"), {attrs});
  AddDataset<Shuffle>(
      ops, "ShuffleDatasetV2(input_dataset: variant, buffer_size: int64, seed_generator: resource)",
      {kTyped, kNamed});
  AddDataset<Shuffle>(ops, Cat("ShuffleDatasetV3", kInputs, ", seed_generator: resource)"), {attrs});
  AddDataset<ShuffleAndRepeat>(ops, Cat("ShuffleAndRepeatDataset", kInputs, ", count: int64)"), {attrs});
  AddDataset<ShuffleAndRepeat>(
      ops, Cat("ShuffleAndRepeatDatasetV2", kInputs, ", count: int64, seed_generator: resource)"), {attrs});
  AddDataset<Random>(ops, "RandomDataset(seed: int64, seed2: int64)", {kTyped, kNamed});
  AddDataset<Random>(ops, "RandomDatasetV2(seed: int64, seed2: int64, seed_generator: resource)",
                     {"rerandomize_each_iteration: bool = false, ", kTyped, kNamed});
  AddDataset<Sample>(ops, "SamplingDataset(input_dataset: variant, rate: float, seed: int64, seed2: int64)",
                     {kTyped});
}

}  // namespace runnel::data
