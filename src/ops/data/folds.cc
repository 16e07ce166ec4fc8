// Ops that turn a whole dataset into one answer.
#include "formats/record_writer.h"
#include "ops/arguments.h"
#include "ops/data/assertions.h"
#include "ops/data/batching.h"
#include "ops/data/fold.h"
#include "ops/data/function.h"
#include "ops/data/reader.h"
#include "ops/state/handles.h"
#include "ops/state/lookup_table.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

class Reduction : public UnsavableIterator {
 public:
  Reduction(IteratorPtr input, FunctionPtr function, Element state)
      : UnsavableIterator("a fold"),
        input_(std::move(input)),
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

class SingleElement : public UnsavableIterator {
 public:
  explicit SingleElement(IteratorPtr input) : UnsavableIterator("a fold"), input_(std::move(input)) {}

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

class Draining : public UnsavableIterator {
 public:
  Draining(IteratorPtr input, std::function<void(Element&)> take, std::function<void()> finish)
      : UnsavableIterator("a fold"),
        input_(std::move(input)),
        take_(std::move(take)),
        finish_(std::move(finish)) {}

 private:
  Pull Advance(Pump& pump, Element& out) override {
    Pull pull = Pull::kElement;
    while ((pull = input_->Next(pump, out)) == Pull::kElement) {
      if (take_) take_(out);
    }
    if (pull == Pull::kEnd && finish_) finish_();
    return pull;
  }

  IteratorPtr input_;
  std::function<void(Element&)> take_;
  std::function<void()> finish_;
};

class ReduceDataset : public Fold {
 public:
  explicit ReduceDataset(const KernelSetup& setup)
      : Fold(setup),
        function_(setup.attrs.Function("f")),
        functions_(setup.functions),
        state_size_(std::ssize(setup.attrs.TypeList("Tstate"))) {}

 private:
  IteratorPtr Open(KernelContext& c, const DatasetPtr& dataset) const override {
    Element state;
    Element captured;
    for (int index = 1; index < c.num_inputs(); ++index) {
      (index <= state_size_ ? state : captured).push_back(Stable(c.TakeInput(index)));
    }
    return std::make_unique<Reduction>(
        dataset->Open(),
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
  IteratorPtr Open(KernelContext& /*c*/, const DatasetPtr& dataset) const override {
    return std::make_unique<SingleElement>(dataset->Open());
  }
};

class DatasetToTfRecord : public Fold {
 public:
  using Fold::Fold;

 private:
  IteratorPtr Open(KernelContext& c, const DatasetPtr& dataset) const override {
    const auto file = std::make_shared<RecordWriter>(
        PrepareToWrite(WithRank(c.input(1), 0, "filename").scalar<std::string>(), c.device().files),
        CompressionNamed(WithRank(c.input(2), 0, "compression_type").scalar<std::string>()));
    const auto write = [file](const Element& element) {
      Require(element.size() == 1 && element[0].dtype() == DType::kString && element[0].rank() == 0,
              "ToTFRecordOp currently only supports datasets of single strings; serialise the elements");
      file->Write(element[0].scalar<std::string>());
    };
    return Drain(dataset->Open(), write, [file] { file->Commit(); });
  }
};

class InitializeTableFromDataset : public Fold {
 public:
  explicit InitializeTableFromDataset(const KernelSetup& setup) : Fold(setup, 1) {}

 private:
  IteratorPtr Open(KernelContext& c, const DatasetPtr& dataset) const override {
    const auto table = std::dynamic_pointer_cast<LookupTable>(c.Lookup<Table>(0));
    Require(table != nullptr && !table->layout().is_mutable, "only a HashTable can be filled from a dataset");
    const Structure pair{{table->layout().key_dtype, table->layout().value_dtype},
                         {2, PartialShape(Shape())}};
    pair.Check(dataset->structure);
    if (table->is_initialized()) return IterateOver(std::make_shared<std::vector<Element>>());
    const auto parts = std::make_shared<Element>();
    const auto take = [parts, pair, budget = BufferBudget("the table")](Element& element) mutable {
      pair.Check(element);
      budget.Add(element);
      std::ranges::move(element, std::back_inserter(*parts));
    };
    return Drain(dataset->Open(), take, [table, parts, pair] {
      const Element columns =
          parts->empty() ? Element{{pair.types[0], {0}}, {pair.types[1], {0}}} : Stack(*parts, 2);
      table->Import(columns[0], columns[1]);
    });
  }
};

void DatasetCardinality(KernelContext& c) {
  c.SetOutput(0, Tensor::Scalar(Dataset::From(c.input(0))->cardinality));
}

}  // namespace

void Fold::Start(KernelContext& c, Done done) const {
  const DatasetPtr dataset = Dataset::From(c.input(dataset_input_));
  const DataOptions options = DataOptions::Parse(dataset->MergedOptions());
  CheckAssertions(*dataset, options);
  std::make_shared<Reader>(Open(c, dataset), 1, options)
      ->Read({c.shared_step(), c.call_depth()}, 0, [this, &c, done = std::move(done)](Outcome outcome) {
        done(c.num_outputs() == 0 ? outcome.status : Capture([&] { SetComponents(c, structure_, outcome); }));
      });
}

IteratorPtr Drain(IteratorPtr input, std::function<void(Element&)> take, std::function<void()> finish) {
  return std::make_unique<Draining>(std::move(input), std::move(take), std::move(finish));
}

void AddFoldOps(OpRegistry& ops) {
  ops.Add<DatasetToTfRecord>(
      "stateful DatasetToTFRecord(input_dataset: variant, filename: string, compression_type: string) -> ()");
  ops.Add<InitializeTableFromDataset>(
      "stateful InitializeTableFromDataset(table_handle: resource, dataset: variant) -> ()");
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
