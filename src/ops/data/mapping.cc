// Datasets that call a function on each element.
#include <algorithm>
#include <chrono>

#include "base/scheduler.h"
#include "ops/data/batching.h"
#include "ops/data/function.h"
#include "ops/data/graphs.h"
#include "ops/data/read_ahead.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

// Whether the function may end the dataset early. If not, the cardinality is the input's.
bool MayEndEarly(Dataset& dataset) {
  const bool may_end = !dataset.attrs().Bool("preserve_cardinality");
  if (!may_end) dataset.cardinality = dataset.Input()->cardinality;
  return may_end;
}

// With a state, it is a scan: the function takes the state before the element, and returns them so too.
class MapIterator : public Iterator {
 public:
  MapIterator(const DatasetPtr& input, FunctionPtr function, bool may_end, Element state,
              std::shared_ptr<const ReadAheadOptions> in_parallel = nullptr)
      : input_(input->Open()),
        call_(std::move(function)),
        may_end_(may_end),
        state_(std::move(state)),
        in_parallel_(std::move(in_parallel)) {}

  void Transfer(State& state) override {
    state.Of("map").Keep(call_, state_, is_parallel_);
    State::Check(!is_parallel_ || in_parallel_);
    if (is_parallel_ && state.is_restoring()) GoParallel();
    state.Input(input_);
  }

 private:
  // So many calls in a row that are each worth a thread show that the rest should run side by side.
  static constexpr int kCostlyCalls = 8;
  static constexpr std::chrono::microseconds kCostlyTime{200};
  // Of cheap calls, so many pass between two that are timed.
  static constexpr int kUntimedCalls = 63;

  void GoParallel() {
    input_ = std::make_unique<ReadAhead>(std::move(input_), *in_parallel_);
    is_parallel_ = true;
  }

  void StartCall(Pump& pump, Element arguments) {
    if (in_parallel_ == nullptr || untimed_calls_-- > 0) return call_.Start(pump, std::move(arguments));
    const auto start = std::chrono::steady_clock::now();
    call_.Start(pump, std::move(arguments));
    const bool is_costly = std::chrono::steady_clock::now() - start > kCostlyTime && ThreadCount() > 1 &&
                           pump.caller().pipeline->options().parallelizes_maps;
    costly_calls_ = is_costly ? costly_calls_ + 1 : 0;
    untimed_calls_ = is_costly ? 0 : kUntimedCalls;
  }

  Pull Advance(Pump& pump, Element& out) override {
    if (!is_parallel_ && costly_calls_ >= kCostlyCalls && !call_.is_started()) GoParallel();
    if (is_parallel_) return input_->Next(pump, out);
    if (!call_.is_started()) {
      if (const Pull pull = input_->Next(pump, out); pull != Pull::kElement) return pull;
      out.insert(out.begin(), state_.begin(), state_.end());
      StartCall(pump, std::move(out));
    }
    const Pull pull = SettleOutOfRange(call_.Finish(pump), may_end_).HandOver(out);
    if (pull != Pull::kElement || state_.empty()) return pull;
    Require(out.size() > state_.size(), "the function returns ", out.size(),
            " values, but the state alone has ", state_.size());
    std::move(out.begin(), out.begin() + std::ssize(state_), state_.begin());
    out.erase(out.begin(), out.begin() + std::ssize(state_));
    return pull;
  }

  IteratorPtr input_;
  Call call_;
  bool may_end_;
  Element state_;
  // Null if its calls must come one at a time.
  std::shared_ptr<const ReadAheadOptions> in_parallel_;
  // Then `input_` makes the calls.
  bool is_parallel_ = false;
  int costly_calls_ = 0;
  int untimed_calls_ = 0;
};

ReadAheadOptions Mapping(ReadAheadOptions options, FunctionPtr function, bool may_end) {
  options.job = [function = std::move(function), may_end](const Pump::Caller& caller, Element element,
                                                          ReadAheadOptions::Done done) {
    function->Start(
        caller, std::make_shared<Step>(), std::move(element),
        [may_end, done = std::move(done)](Status status, Element results) {
          done(SettleOutOfRange({Pull::kElement, std::move(status), std::move(results)}, may_end));
        });
  };
  return options;
}

Opener Map(Dataset& dataset) {
  const FunctionPtr function = Function::Of(dataset);
  const bool may_end = MayEndEarly(dataset);
  // TensorFlow too runs such a map in parallel, though nobody asked.
  std::shared_ptr<const ReadAheadOptions> in_parallel;
  const bool has_resources = std::ranges::any_of(
      dataset.recipe.inputs, [](const Tensor& input) { return input.dtype() == DType::kResource; });
  if (!has_resources && !dataset.attrs().Bool("force_synchronous") && FindStatefulOp(dataset).empty())
    in_parallel = std::make_shared<ReadAheadOptions>(Mapping(ReadAheadOptions::Tuned(), function, may_end));
  return Opens<MapIterator>(dataset.Input(), function, may_end, Element(), in_parallel);
}

Opener Scan(Dataset& dataset) {
  const auto size = static_cast<int>(dataset.attrs().TypeList("Tstate").size());
  const auto state = dataset.recipe.inputs.begin() + 1;
  return Opens<MapIterator>(dataset.Input(), Function::Of(dataset, "f", 1 + size), MayEndEarly(dataset),
                            Element(state, state + size));
}

Opener CallingInParallel(DatasetPtr input, FunctionPtr function, ReadAheadOptions options) {
  return [input = std::move(input), function = std::move(function), options = std::move(options)] {
    function->Prepare();
    return std::make_unique<ReadAhead>(input->Open(), options);
  };
}

Opener MappedInParallel(Dataset& dataset, ReadAheadOptions options) {
  const FunctionPtr function = Function::Of(dataset);
  return CallingInParallel(dataset.Input(), function,
                           Mapping(std::move(options), function, MayEndEarly(dataset)));
}

Opener ParallelMap(Dataset& dataset) {
  return MappedInParallel(dataset, ReadAheadOptions::ForCalls(dataset, -1));
}

Opener MapAndBatch(Dataset& dataset) {
  const int64_t size = dataset.Positive(-3, "batch_size");
  ReadAheadOptions options = ReadAheadOptions::ForCalls(dataset, -2);
  if (options.capacity != kAutotune) options.capacity = std::max(options.capacity, size);
  Opener mapped = MappedInParallel(dataset, std::move(options));
  return Batched(dataset, std::move(mapped), dataset.cardinality, size, dataset.Flag(-1, "drop_remainder"));
}

class FilterIterator : public Iterator {
 public:
  FilterIterator(const DatasetPtr& input, FunctionPtr predicate, bool ends_at_refusal)
      : input_(input->Open()), call_(std::move(predicate)), ends_at_refusal_(ends_at_refusal) {}

  void Transfer(State& state) override { state.Of("filter").Keep(call_, candidate_).MaybeInput(input_); }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    while (input_) {
      if (!call_.is_started()) {
        if (const Pull pull = input_->Next(pump, candidate_); pull != Pull::kElement) return pull;
        call_.Start(pump, candidate_);
      }
      if (call_.Finish(pump).HandOver(out) == Pull::kPending) return Pull::kPending;
      if (IsTrue(out)) {
        out = std::move(candidate_);
        return Pull::kElement;
      }
      if (ends_at_refusal_) input_.reset();
    }
    return Pull::kEnd;
  }

  IteratorPtr input_;
  Call call_;
  bool ends_at_refusal_;
  Element candidate_;
};

Opener Filter(Dataset& dataset) {
  return Opens<FilterIterator>(dataset.Input(), Function::Of(dataset, "predicate"), false);
}

// Leaves out the elements that were refused, which have no components.
class SieveIterator : public Iterator {
 public:
  explicit SieveIterator(const Opener& input) : input_(input()) {}

  void Transfer(State& state) override { state.Of("parallel filter").Input(input_); }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    Pull pull = Pull::kElement;
    while ((pull = input_->Next(pump, out)) == Pull::kElement && out.empty()) {
    }
    return pull;
  }

  IteratorPtr input_;
};

Opener ParallelFilter(Dataset& dataset) {
  const FunctionPtr predicate = Function::Of(dataset, "predicate");
  ReadAheadOptions options = ReadAheadOptions::ForCalls(dataset, -1);
  options.job = [predicate](const Pump::Caller& caller, const Element& element, ReadAheadOptions::Done done) {
    predicate->Start(caller, std::make_shared<Step>(), element,
                     [element, done = std::move(done)](const Status& status, const Element& results) {
                       Outcome outcome;
                       outcome.status = !status.ok() ? status : Capture([&] {
                         if (IsTrue(results)) outcome.element = element;
                       });
                       done(std::move(outcome));
                     });
  };
  return Opens<SieveIterator>(CallingInParallel(dataset.Input(), predicate, std::move(options)));
}

Opener TakeWhile(Dataset& dataset) {
  return Opens<FilterIterator>(dataset.Input(), Function::Of(dataset, "predicate"), true);
}

}  // namespace

void AddMappingOps(OpRegistry& ops) {
  constexpr std::string_view kInputs = "(input_dataset: variant, other_arguments: Targuments";
  const std::string calls = Cat(kCalls, kTyped, kNamed, "preserve_cardinality: bool = false, ");
  const std::string maps = Cat(calls, "use_inter_op_parallelism: bool = true, ");
  AddDataset<Map>(ops, Cat("MapDataset", kInputs, ")"), {maps, "force_synchronous: bool = false"});
  AddDataset<ParallelMap>(ops, Cat("ParallelMapDataset", kInputs, ", num_parallel_calls: int32)"),
                          {maps, "sloppy: bool = false"});
  AddDataset<ParallelMap>(ops, Cat("ParallelMapDatasetV2", kInputs, ", num_parallel_calls: int64)"),
                          {maps, kOrdered, "use_unbounded_threadpool: bool = false"});
  AddDataset<MapAndBatch>(ops,
                          Cat("MapAndBatchDataset", kInputs,
                              ", batch_size: int64, num_parallel_calls: int64, drop_remainder: bool)"),
                          {calls});
  AddDataset<Scan>(ops,
                   "ScanDataset(input_dataset: variant, initial_state: Tstate, other_arguments: Targuments)",
                   {calls, "Tstate: list(type), use_default_device: bool = true"});
  const std::string tests = Cat("predicate: func, Targuments: list(type), ", kTyped, kNamed);
  AddDataset<Filter>(ops, Cat("FilterDataset", kInputs, ")"), {tests});
  AddDataset<ParallelFilter>(ops, Cat("ParallelFilterDataset", kInputs, ", num_parallel_calls: int64)"),
                             {tests, kOrdered});
  AddDataset<TakeWhile>(ops, Cat("TakeWhileDataset", kInputs, ")"), {tests});
}

}  // namespace runnel::data
