// Ops that turn a whole dataset into one answer.
#include "ops/data/function.h"
#include "ops/data/reader.h"
#include "ops/state/handles.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

class Reduction : public Iterator {
 public:
  Reduction(IteratorPtr input, FunctionPtr function, Element state)
      : input_(std::move(input)),
        call_(std::move(function)),
        state_(std::move(state)),
        size_(state_.size()) {}

 private:
  Pull Advance(Pump& pump, Element& out) override {
    while (true) {
      if (!call_.is_started()) {
        const Pull pull = input_->Next(pump, out);
        if (pull == Pull::kPending) return pull;
        if (pull == Pull::kEnd) break;
        for (Tensor& component : out) state_.push_back(std::move(component));
        call_.Start(pump, std::exchange(state_, {}));
      }
      if (call_.Finish(pump).HandOver(state_) == Pull::kPending) return Pull::kPending;
      Require(state_.size() == size_, "the function returns ", state_.size(), " values, but the state has ",
              size_);
    }
    out = std::move(state_);
    return Pull::kElement;
  }

  IteratorPtr input_;
  Call call_;
  Element state_;
  size_t size_;
};

class SingleElement : public Iterator {
 public:
  explicit SingleElement(IteratorPtr input) : input_(std::move(input)) {}

 private:
  Pull Advance(Pump& pump, Element& out) override {
    Pull pull = Pull::kElement;
    while ((pull = input_->Next(pump, out)) == Pull::kElement) {
      Require(!found_, "Dataset had more than one element; take(1) or batch it");
      found_ = std::move(out);
    }
    if (pull == Pull::kPending) return pull;
    Require(found_.has_value(), "Dataset was empty; it must have exactly one element");
    out = std::move(*found_);
    return Pull::kElement;
  }

  IteratorPtr input_;
  std::optional<Element> found_;
};

// A kernel whose outputs are the first element of an iterator of its own.
class Fold : public AsyncKernel {
 public:
  explicit Fold(const KernelSetup& setup) : structure_(Structure::Of(setup.attrs)) {}

  void Start(KernelContext& c, Done done) const final {
    const DatasetPtr dataset = Dataset::From(c.input(0));
    std::make_shared<Reader>(Open(c, dataset->Open()), 1, DataOptions::Parse(dataset->MergedOptions()))
        ->Read({c.shared_step(), c.call_depth()}, 0, [this, &c, done = std::move(done)](Outcome outcome) {
          done(Capture([&] { SetComponents(c, structure_, outcome); }));
        });
  }

 private:
  virtual IteratorPtr Open(KernelContext& c, IteratorPtr input) const = 0;

  Structure structure_;
};

class ReduceDataset : public Fold {
 public:
  explicit ReduceDataset(const KernelSetup& setup)
      : Fold(setup),
        function_(setup.attrs.Function("f")),
        functions_(setup.functions),
        state_size_(std::ssize(setup.attrs.TypeList("Tstate"))) {}

 private:
  IteratorPtr Open(KernelContext& c, IteratorPtr input) const override {
    Element state;
    Element captured;
    for (int index = 1; index < c.num_inputs(); ++index) {
      (index <= state_size_ ? state : captured).push_back(Stable(c.TakeInput(index)));
    }
    return std::make_unique<Reduction>(
        std::move(input),
        std::make_shared<Function>(SharedFunctions::Keep(functions_), function_, std::move(captured)),
        std::move(state));
  }

  FunctionAttr function_;
  FunctionRuntime* functions_;
  int64_t state_size_;
};

class DatasetToSingleElement : public Fold {
 public:
  using Fold::Fold;

 private:
  IteratorPtr Open(KernelContext& /*c*/, IteratorPtr input) const override {
    return std::make_unique<SingleElement>(std::move(input));
  }
};

void DatasetCardinality(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(Dataset::From(c.input(0))->cardinality));
}

}  // namespace

void AddFoldOps(OpRegistry& ops) {
  ops.Add<ReduceDataset>(Cat(
      "stateful ReduceDataset(input_dataset: variant, initial_state: Tstate, other_arguments: Targuments) "
      "-> (components: output_types) where ",
      kCalls, kTyped, kNamed,
      "Tstate: list(type), use_inter_op_parallelism: bool = true => {@output_shapes}"));
  ops.Add<DatasetToSingleElement>(
      Cat("stateful DatasetToSingleElement(dataset: variant) -> (components: output_types) where ", kTyped,
          "metadata: string = '' => {@output_shapes}"));
  ops.Add(
      "DatasetCardinality(input_dataset: variant) -> (cardinality: int64) "
      "where cardinality_options: string = '' => {}",
      DatasetCardinality);
}

}  // namespace runnel::data
