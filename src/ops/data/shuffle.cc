// Datasets that draw random numbers, from the same streams as TensorFlow's.

#include "ops/data/sequences.h"
#include "ops/random/words.h"
#include "ops/state/handles.h"
#include "runtime/anonymous.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

// Gives each pass over a dataset its stream. Thread-safe.
class Seeds : public Resource {
 public:
  // A dataset that is made again from its recipe, as a worker's share is, goes on with the same passes. So
  // they are kept behind the op's last input, if that is a seed generator.
  static std::shared_ptr<Seeds> Of(Dataset& dataset, int first, bool differ_by_pass) {
    dataset.may_draw = true;
    auto seeds = std::make_shared<Seeds>(dataset, first, differ_by_pass);
    Tensor& generator = dataset.recipe.inputs.back();
    if (generator.dtype() != DType::kResource) return seeds;
    ResourceHandle handle = generator.scalar<ResourceHandle>();
    if (auto kept = std::dynamic_pointer_cast<Seeds>(FindAnonymousSlot(handle.name)->Get())) return kept;
    handle.slot = NewAnonymousSlot(handle.name);
    handle.slot->SetIfEmpty(seeds);
    generator = Tensor::Scalar(std::move(handle));
    return seeds;
  }

  // The op's seeds are its inputs `first` and `first + 1`.
  Seeds(const Dataset& dataset, int first, bool differ_by_pass)
      : stream_(StreamOfSeeds(dataset.Int(first, "seed"), dataset.Int(first + 1, "seed2"))),
        words_(stream_),
        differ_by_pass_(differ_by_pass) {}

  WordReader ForPass() {
    if (!differ_by_pass_) return WordReader(stream_);
    const std::lock_guard lock(mutex_);
    return WordReader(Philox{*words_.Take(1), 0, *words_.Take(1)});
  }

 private:
  const Philox stream_;
  std::mutex mutex_;
  WordReader words_;
  const bool differ_by_pass_;
};

class ShuffleIterator : public Iterator {
 public:
  ShuffleIterator(const DatasetPtr& input, int64_t capacity, const std::shared_ptr<Seeds>& seeds)
      : words_(seeds->ForPass()),
        input_(input->Open()),
        capacity_(capacity),
        sure_to_hold_(SureCount(input->cardinality, capacity)) {}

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
    buffer_.front().swap(buffer_[*words_.Take(1) % buffer_.size()]);
    spare_ = std::exchange(out, std::move(buffer_.front()));
    spare_.clear();
    buffer_.pop_front();
    budget_.Remove(out);
    return Pull::kElement;
  }

  WordReader words_;
  IteratorPtr input_;
  int64_t capacity_;
  int64_t sure_to_hold_;
  std::deque<Element> buffer_;
  // The reader's last vector, which saves allocating one for each element.
  Element spare_;
  BufferBudget budget_{"the shuffle buffer"};
};

Opener Shuffle(Dataset& dataset) {
  // An unknown size stands for all the elements.
  const int64_t capacity =
      dataset.Int(1, "buffer_size") == kUnknown ? INT64_MAX : dataset.Positive(1, "buffer_size");
  dataset.cardinality = dataset.Input()->cardinality;
  return Opens<ShuffleIterator>(dataset.Input(), capacity,
                                Seeds::Of(dataset, 2, dataset.attrs().Bool("reshuffle_each_iteration")));
}

Opener ShuffleAndRepeat(Dataset& dataset) {
  const int64_t count = dataset.Int(4, "count");
  Require(count > 0 || count == -1, "count must be greater than zero or -1, but is ", count);
  Opener pass = Shuffle(dataset);
  dataset.cardinality = RepeatedCardinality(dataset.cardinality, count);
  return Repeated(std::move(pass), count);
}

class RandomIterator : public Iterator {
 public:
  explicit RandomIterator(const std::shared_ptr<Seeds>& seeds) : words_(seeds->ForPass()) {}

 private:
  Pull Advance(Pump& /*pump*/, Element& out) override {
    out = {Tensor::Scalar<int64_t>(*words_.Take(1))};
    return Pull::kElement;
  }

  WordReader words_;
};

Opener Random(Dataset& dataset) {
  constexpr std::string_view kRerandomize = "rerandomize_each_iteration";
  dataset.cardinality = kInfinite;
  return Opens<RandomIterator>(
      Seeds::Of(dataset, 0, dataset.attrs().Has(kRerandomize) && dataset.attrs().Bool(kRerandomize)));
}

// As in TensorFlow, the handle names nothing, and the dataset that takes it makes its own seeds or cache.
void DummyHandle(KernelContext& c) { c.SetOutput(0, AnonymousHandle(c.device(), "Dummy", nullptr)); }

}  // namespace

void AddShuffleOps(OpRegistry& ops) {
  constexpr std::string_view kInputs =
      "(input_dataset: variant, buffer_size: int64, seed: int64, seed2: int64";
  const std::string attrs = Cat("reshuffle_each_iteration: bool = true, ", kTyped, kNamed);
  AddDataset<Shuffle>(ops, Cat("ShuffleDataset", kInputs, ")"), {attrs});
  AddDataset<Shuffle>(ops, Cat("ShuffleDatasetV3", kInputs, ", seed_generator: resource)"), {attrs});
  AddDataset<ShuffleAndRepeat>(ops, Cat("ShuffleAndRepeatDataset", kInputs, ", count: int64)"), {attrs});
  AddDataset<ShuffleAndRepeat>(
      ops, Cat("ShuffleAndRepeatDatasetV2", kInputs, ", count: int64, seed_generator: resource)"), {attrs});
  AddDataset<Random>(ops, "RandomDataset(seed: int64, seed2: int64)", {kTyped, kNamed});
  AddDataset<Random>(ops, "RandomDatasetV2(seed: int64, seed2: int64, seed_generator: resource)",
                     {"rerandomize_each_iteration: bool = false, ", kTyped, kNamed});
  ops.Add("stateful DummySeedGenerator() -> (handle: resource) => {}", DummyHandle);
  ops.Add("stateful DummyMemoryCache() -> (handle: resource) => {}", DummyHandle);
}

}  // namespace runnel::data
