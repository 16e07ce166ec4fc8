// Datasets that come from tensors, numbers and functions.
#include <numeric>

#include "base/scheduler.h"
#include "kernels/cast.h"
#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/data/function.h"
#include "ops/data/sequences.h"
#include "ops/data/slices.h"
#include "ops/sparse/entries.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

Opener OverElements(Dataset& dataset, std::vector<Element> elements) {
  for (const Element& element : elements) dataset.structure.Check(element);
  dataset.cardinality = std::ssize(elements);
  dataset.elements = std::make_shared<const std::vector<Element>>(std::move(elements));
  return [shared = dataset.elements] { return IterateOver(shared); };
}

Opener FromTensors(Dataset& dataset) { return OverElements(dataset, {dataset.recipe.inputs}); }

Opener FromList(Dataset& dataset) {
  const std::vector<Tensor>& tensors = dataset.recipe.inputs;
  const int64_t size = std::ssize(dataset.structure.types);
  Require(size > 0 && tensors.size() % size == 0, tensors.size(), " tensors do not make elements of ", size);
  std::vector<Element> elements;
  for (auto first = tensors.begin(); first != tensors.end(); first += size) {
    elements.emplace_back(first, first + size);
  }
  return OverElements(dataset, std::move(elements));
}

class SliceIterator : public Iterator {
 public:
  explicit SliceIterator(Slices slices) : slices_(std::move(slices)) {}

  void Transfer(State& state) override {
    int64_t left = slices_.left();
    state.Of("slices").Keep(left);
    State::Check(left >= 0);
    slices_.Skip(slices_.left() - left);
  }

 private:
  Pull Advance(Pump& /*pump*/, Element& out) override {
    return slices_.Take(out) ? Pull::kElement : Pull::kEnd;
  }

  Slices slices_;
};

Opener FromSlices(Dataset& dataset) {
  const Slices slices(dataset.recipe.inputs);
  if (Element first; Slices(slices).Take(first)) dataset.structure.Check(first);
  dataset.cardinality = slices.left();
  return Opens<SliceIterator>(slices);
}

// Each row of a sparse tensor, as its indices, values and shape.
Opener FromSparseSlices(Dataset& dataset) {
  const SparseEntries whole(dataset.Argument(0), dataset.Argument(1), dataset.Argument(2));
  const int64_t rank = whole.indices.rank - 1;
  Require(rank >= 0 && whole.shape[0] >= 0,
          "The shape argument requires at least one element, and no negative size");
  for (int64_t entry = 1; entry < whole.indices.count; ++entry) {
    if (whole.indices[entry][0] < whole.indices[entry - 1][0])
      throw Unimplemented("The SparseTensor must be ordered in the batch dimension; use tf.sparse.reorder");
  }
  dataset.structure = {{DType::kInt64, whole.values.dtype(), DType::kInt64}, std::vector<PartialShape>(3)};
  dataset.cardinality = whole.shape[0];
  const Tensor shape = SliceRows(dataset.Argument(2), 1, rank + 1);
  return Chained(dataset.cardinality, [inputs = dataset.recipe.inputs, shape, rank](int64_t row) {
    const int64_t* indices = inputs[0].data<int64_t>();
    const auto first_of = [&](int64_t wanted) {
      int64_t low = 0;
      for (int64_t high = inputs[1].elements(); low < high;) {
        const int64_t middle = std::midpoint(low, high);
        indices[middle * (rank + 1)] < wanted ? low = middle + 1 : high = middle;
      }
      return low;
    };
    const int64_t first = first_of(row);
    const int64_t last = first_of(row + 1);
    const Tensor own = ReadStrided({last - first, rank}, inputs[0], {first * (rank + 1) + 1, {rank + 1, 1}});
    return IterateOver(
        std::make_shared<std::vector<Element>>(1, Element{own, SliceRows(inputs[1], first, last), shape}));
  });
}

class RangeIterator : public Iterator {
 public:
  RangeIterator(int64_t start, int64_t step, uint64_t count, DType dtype)
      : next_(start), step_(step), left_(count), dtype_(dtype) {}

  void Transfer(State& state) override { state.Of("range").Keep(next_, left_); }

 private:
  Pull Advance(Pump& /*pump*/, Element& out) override {
    if (left_ == 0) return Pull::kEnd;
    --left_;
    Tensor value = Tensor::Scalar(static_cast<int64_t>(std::exchange(next_, next_ + step_)));
    out.clear();
    out.push_back(dtype_ == DType::kInt64 ? std::move(value) : CastTo(dtype_, value));
    return Pull::kElement;
  }

  // Unsigned, since the step past the last value may wrap.
  uint64_t next_;
  uint64_t step_;
  uint64_t left_;
  DType dtype_;
};

Opener Range(Dataset& dataset) {
  const int64_t start = dataset.Int(0, "start");
  const int64_t stop = dataset.Int(1, "stop");
  const int64_t step = dataset.Int(2, "step");
  Require(step != 0, "step must be a non-zero integer");
  Require(dataset.structure.types.size() == 1, "a range has one component");
  const uint64_t span = static_cast<uint64_t>(std::max(start, stop)) - std::min(start, stop);
  const uint64_t stride = step > 0 ? step : -static_cast<uint64_t>(step);
  const uint64_t count = (step > 0 ? start < stop : start > stop) ? (span - 1) / stride + 1 : 0;
  // Counters are written as ranges up to the largest number.
  const bool is_counter = count > 0 && (stop == INT64_MAX || stop == INT64_MIN);
  dataset.cardinality = is_counter ? kInfinite : count > INT64_MAX ? kUnknown : static_cast<int64_t>(count);
  return Opens<RangeIterator>(start, step, count, dataset.structure.types[0]);
}

class GeneratorIterator : public UnsavableIterator {
 public:
  GeneratorIterator(FunctionPtr init, FunctionPtr next, const FunctionPtr& finalize)
      : UnsavableIterator("GeneratorDataset"),
        init_(std::move(init)),
        next_(std::move(next)),
        finalize_(finalize),
        finalizer_(finalize) {}

  // A pass that is dropped half way is finalised too, though nobody can be told how that went.
  ~GeneratorIterator() override {
    if (!state_ || has_ended_) return;
    RunSoon([finalizer = finalizer_, state = std::move(*state_)] {
      const Pump::Caller caller{.step = std::make_shared<Step>(),
                                .pipeline = std::make_shared<Pipeline>(DataOptions())};
      finalizer->Start(caller, std::make_shared<Step>(), state,
                       [](const Status& /*status*/, const std::vector<Tensor>& /*results*/) {});
    });
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    if (!state_) {
      if (!init_.is_started()) init_.Start(pump, {});
      if (init_.Finish(pump).HandOver(out) == Pull::kPending) return Pull::kPending;
      state_ = std::move(out);
    }
    if (!has_ended_) {
      if (!next_.is_started()) next_.Start(pump, *state_);
      const Pull pull = SettleOutOfRange(next_.Finish(pump), true).HandOver(out);
      if (pull != Pull::kEnd) return pull;
      has_ended_ = true;
      finalize_.Start(pump, *state_);
    }
    const bool waits = finalize_.is_started() && finalize_.Finish(pump).HandOver(out) == Pull::kPending;
    return waits ? Pull::kPending : Pull::kEnd;
  }

  Call init_;
  Call next_;
  Call finalize_;
  FunctionPtr finalizer_;
  std::optional<Element> state_;
  bool has_ended_ = false;
};

Opener Generator(Dataset& dataset) {
  const std::vector<FunctionPtr> functions =
      Function::InARow(dataset, 0, {"init_func", "next_func", "finalize_func"}, "_args");
  return Opens<GeneratorIterator>(functions[0], functions[1], functions[2]);
}

}  // namespace

void AddSourceOps(OpRegistry& ops) {
  constexpr std::string_view kComponents = "Toutput_types: list(type), output_shapes: list(shape), ";
  constexpr std::string_view kReplicated = "replicate_on_split: bool = false";
  AddDataset<FromTensors>(ops, "TensorDataset(components: Toutput_types)", {kComponents, kNamed});
  AddDataset<FromSlices>(ops, "TensorSliceDataset(components: Toutput_types)",
                         {kComponents, kNamed, "is_files: bool = false, ", kReplicated});
  AddDataset<FromSparseSlices>(
      ops, "SparseTensorSliceDataset(indices: int64, values: Tvalues, dense_shape: int64)",
      {"Tvalues: type"});
  AddDataset<FromList>(ops, "ListDataset(tensors: Tinput_types)",
                       {"Tinput_types: list(type), ", kTyped, kNamed});
  AddDataset<Range>(ops, "RangeDataset(start: int64, stop: int64, step: int64)",
                    {kTyped, kNamed, kReplicated});
  AddDataset<Generator>(
      ops,
      "GeneratorDataset(init_func_other_args: Tinit_func_args, next_func_other_args: "
      "Tnext_func_args, finalize_func_other_args: Tfinalize_func_args)",
      {"init_func: func, next_func: func, finalize_func: func, Tinit_func_args: list(type), "
       "Tnext_func_args: list(type), Tfinalize_func_args: list(type), ",
       kTyped, kNamed});
}

}  // namespace runnel::data
