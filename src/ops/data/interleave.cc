// Datasets that turn each element into a dataset, and yield the elements of those.
#include "base/cores.h"
#include "ops/data/function.h"
#include "ops/data/read_ahead.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

// How many inner datasets may be open before the cycle reaches them.
constexpr int64_t kMostOpenedAhead = 256;
constexpr size_t kLongestCycle = 1 << 16;

struct Interleaving {
  DatasetPtr input;
  FunctionPtr function;
  int64_t cycle_length = 1;
  int64_t block_length = 1;
  // How many inner datasets are read at once in the background; with 0, none is.
  int64_t parallelism = 0;
  int64_t buffered_outputs = kAutotune;
  int64_t prefetched_inputs = 0;
  Order order = Order::kKept;
};

class InterleaveIterator : public Iterator {
 public:
  explicit InterleaveIterator(Interleaving plan)
      : plan_(std::move(plan)),
        input_(plan_.input->Open()),
        lanes_(plan_.parallelism > 0 ? LanesFor(plan_.parallelism) : nullptr) {
    plan_.function->Prepare();
  }

  void Transfer(State& state) override {
    const Opener inner = [this] { return OpenInner({}); };
    // A tuned length follows the cores, which may be others now.
    state.Of("interleave").Keep(plan_.cycle_length, place_, taken_).MaybeInput(input_);
    std::vector<Status> statuses;
    for (const Opened& opened : ahead_) statuses.push_back(opened.status);
    size_t length = cycle_.size();
    state.Keep(statuses, length);
    State::Check(length <= kLongestCycle && place_ <= length);
    ahead_.resize(statuses.size());
    cycle_.resize(length);
    for (size_t index = 0; index < ahead_.size(); ++index) {
      ahead_[index].status = statuses[index];
      state.MaybeInput(ahead_[index].iterator, inner);
      State::Check(ahead_[index].iterator || !statuses[index].ok());
    }
    for (IteratorPtr& member : cycle_) state.MaybeInput(member, inner);
  }

 private:
  // An inner iterator, or the error that the input gave in its place.
  struct Opened {
    IteratorPtr iterator;
    Status status;
  };

  Pull Advance(Pump& pump, Element& out) override {
    if (lanes_) OpenAhead(pump);
    // The cycle grows as it is first walked, since its length may be far more than there are inputs.
    for (size_t waiting = 0; !cycle_.empty() || HasMoreInputs();) {
      if (place_ == cycle_.size()) Grow();
      const Pull filled = cycle_[place_] ? Pull::kElement : Fill(pump);
      if (filled == Pull::kEnd) {
        cycle_.erase(cycle_.begin() + static_cast<int64_t>(place_));
        if (place_ == cycle_.size()) place_ = 0;
        continue;
      }
      Outcome outcome = filled == Pull::kPending ? Outcome{filled} : Outcome::Of(*cycle_[place_], pump);
      if (outcome.pull == Pull::kElement) {
        // As in TensorFlow, an error uses up a turn only in the parallel form.
        if ((lanes_ || outcome.status.ok()) && ++taken_ == plan_.block_length) MoveOn(true);
        return outcome.HandOver(out);
      }
      if (outcome.pull == Pull::kEnd) {
        cycle_[place_].reset();
        waiting = 0;
      } else if (IsKept(plan_.order, pump.caller()) || ++waiting > cycle_.size()) {
        return Pull::kPending;
      }
      MoveOn(outcome.pull == Pull::kEnd || !ahead_.empty());
    }
    return Pull::kEnd;
  }

  bool HasMoreInputs() const { return input_ || !ahead_.empty(); }

  void Grow() {
    if (cycle_.size() == kLongestCycle) {
      throw ResourceExhausted("an interleave has ", kLongestCycle, " datasets open; lower its cycle_length");
    }
    cycle_.emplace_back();
  }

  void MoveOn(bool may_grow) {
    taken_ = 0;
    const bool grows = may_grow && HasMoreInputs() && std::ssize(cycle_) < plan_.cycle_length;
    if (++place_ == cycle_.size() && !grows) place_ = 0;
  }

  Pull Fill(Pump& pump) {
    if (ahead_.empty() && !Open(pump)) return input_ ? Pull::kPending : Pull::kEnd;
    Opened opened = std::move(ahead_.front());
    ahead_.pop_front();
    ThrowIfError(opened.status);
    cycle_[place_] = std::move(opened.iterator);
    return Pull::kElement;
  }

  void OpenAhead(Pump& pump) {
    const int64_t unfilled = std::min(plan_.cycle_length - std::ssize(cycle_), kMostOpenedAhead);
    const int64_t wanted = std::min(unfilled + plan_.prefetched_inputs, kMostOpenedAhead);
    while (std::ssize(ahead_) < wanted && Open(pump)) {
    }
  }

  // Returns whether there is one more in `ahead_`.
  bool Open(Pump& pump) {
    if (!input_) return false;
    Outcome outcome = Outcome::Of(*input_, pump);
    if (outcome.pull == Pull::kEnd) input_.reset();
    if (outcome.pull != Pull::kElement) return false;
    Opened& opened = ahead_.emplace_back(Opened{nullptr, outcome.status});
    if (!outcome.status.ok()) return true;
    opened.iterator = OpenInner(std::move(outcome.element));
    if (lanes_) static_cast<ReadAhead&>(*opened.iterator).Begin(pump);
    return true;
  }

  IteratorPtr OpenInner(Element element) const {
    IteratorPtr inner = Expand(plan_.function, std::move(element));
    if (!lanes_) return inner;
    return std::make_unique<ReadAhead>(std::move(inner),
                                       ReadAheadOptions{.capacity = plan_.buffered_outputs, .lanes = lanes_});
  }

  Interleaving plan_;
  IteratorPtr input_;
  std::shared_ptr<Lanes> lanes_;
  std::deque<Opened> ahead_;
  // A null one is filled when its turn comes.
  std::deque<IteratorPtr> cycle_;
  size_t place_ = 0;
  int64_t taken_ = 0;
};

Opener FlatMap(Dataset& dataset) {
  return Opens<InterleaveIterator>(Interleaving{dataset.Input(), Function::Of(dataset)});
}

// The op's inputs from `first` on are the lengths of the cycle and of a block.
Interleaving InterleavingOf(const Dataset& dataset, int first, int64_t tuned_cycle_length) {
  const bool is_tuned = dataset.Int(first, "cycle_length") == kAutotune;
  return {dataset.Input(), Function::Of(dataset),
          is_tuned ? tuned_cycle_length : dataset.Positive(first, "cycle_length"),
          dataset.Positive(first + 1, "block_length")};
}

Opener Interleave(Dataset& dataset) {
  return Opens<InterleaveIterator>(InterleavingOf(dataset, -2, CoresInMask()));
}

// Reads buffer_output_elements and prefetch_input_elements.
void ReadBufferSizes(const Dataset& dataset, int first, Interleaving& plan) {
  if (dataset.Int(first, "buffer_output_elements") != kAutotune) {
    plan.buffered_outputs = dataset.Positive(first, "buffer_output_elements");
  }
  const int64_t inputs = dataset.Int(first + 1, "prefetch_input_elements");
  Require(inputs >= kAutotune, "prefetch_input_elements must not be negative, but is ", inputs);
  if (inputs != kAutotune) plan.prefetched_inputs = std::min(inputs, kMostOpenedAhead);
}

Opener ParallelInterleave(Dataset& dataset) {
  const ReadAheadOptions calls = ReadAheadOptions::ForCalls(dataset, -1);
  const bool has_buffer_sizes = dataset.recipe.op.ends_with("V4");
  // The order depends on the cycle's length, so this is chosen as TensorFlow chooses it.
  const int64_t tuned_length = calls.capacity == kAutotune
                                   ? (CoresInMask() + 2) / 3
                                   : std::min<int64_t>(calls.parallel_jobs, CoresInMask());
  Interleaving plan = InterleavingOf(dataset, has_buffer_sizes ? -5 : -3, tuned_length);
  Require(dataset.Int(-1, "num_parallel_calls") <= plan.cycle_length ||
              dataset.Int(has_buffer_sizes ? -5 : -3, "cycle_length") == kAutotune,
          "num_parallel_calls must be less than or equal to cycle_length");
  plan.parallelism = calls.parallel_jobs;
  plan.order = calls.order;
  plan.prefetched_inputs = std::min(plan.cycle_length, kMostOpenedAhead);
  if (has_buffer_sizes) ReadBufferSizes(dataset, -3, plan);
  if (dataset.Input()->cardinality == kInfinite) dataset.cardinality = kInfinite;
  return Opens<InterleaveIterator>(plan);
}

// What TFRecordDataset's num_parallel_reads makes.
Opener LegacyParallelInterleave(Dataset& dataset) {
  const bool takes_sloppy = !dataset.attrs().Has("deterministic");
  Interleaving plan = InterleavingOf(dataset, takes_sloppy ? -5 : -4, CoresInMask());
  plan.parallelism = std::min(plan.cycle_length, kMaxParallelCalls);
  plan.order = takes_sloppy && dataset.Flag(-3, "sloppy") ? Order::kFree : OrderOf(dataset.attrs());
  ReadBufferSizes(dataset, -2, plan);
  return Opens<InterleaveIterator>(plan);
}

}  // namespace

void AddInterleaveOps(OpRegistry& ops) {
  constexpr std::string_view kInputs =
      "(input_dataset: variant, other_arguments: Targuments, cycle_length: int64, block_length: int64";
  constexpr std::string_view kBuffers = ", buffer_output_elements: int64, prefetch_input_elements: int64";
  constexpr std::string_view kParallel = ", num_parallel_calls: int64)";
  const std::string attrs = Cat(kCalls, kTyped, kNamed);
  AddDataset<FlatMap>(ops, "FlatMapDataset(input_dataset: variant, other_arguments: Targuments)", {attrs});
  AddDataset<Interleave>(ops, Cat("InterleaveDataset", kInputs, ")"), {attrs});
  AddDataset<ParallelInterleave>(ops, Cat("ParallelInterleaveDatasetV2", kInputs, kParallel),
                                 {attrs, "sloppy: bool = false"});
  AddDataset<ParallelInterleave>(ops, Cat("ParallelInterleaveDatasetV3", kInputs, kParallel),
                                 {attrs, kOrdered});
  AddDataset<ParallelInterleave>(ops, Cat("ParallelInterleaveDatasetV4", kInputs, kBuffers, kParallel),
                                 {attrs, kOrdered});
  AddDataset<LegacyParallelInterleave>(
      ops, Cat("ParallelInterleaveDataset", kInputs, ", sloppy: bool", kBuffers, ")"), {attrs});
  AddDataset<LegacyParallelInterleave>(ops, Cat("LegacyParallelInterleaveDatasetV2", kInputs, kBuffers, ")"),
                                       {attrs, kOrdered});
}

}  // namespace runnel::data
