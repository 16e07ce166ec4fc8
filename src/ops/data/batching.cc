// Datasets that stack elements, and that take stacks apart.
#include "ops/data/batching.h"

#include <algorithm>

#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/data/read_ahead.h"
#include "ops/data/slices.h"
#include "ops/sparse/boxes.h"
#include "ops/sparse/entries.h"
#include "runtime/registry.h"

namespace runnel::data {
namespace {

// Turns the components of some elements, all in a row, into one element.
using Stacker = std::function<Element(const Element& parts)>;

// An error ends a batch at once. But one that is fused with its map takes its whole count of elements first,
// so the next batch begins at another.
enum class MapFusion : uint8_t { kNever, kAlways, kIfAllowed, kIfNoopsAreDropped };

struct Batching {
  Opener input;
  // Of each batch in turn, round and round.
  std::vector<int64_t> sizes;
  bool drops_remainder = false;
  int64_t cardinality = kUnknown;
  size_t components = 0;
  // Null leaves the components in their row.
  Stacker stack;
  // The batch of size 0.
  Element empty;
  MapFusion fusion = MapFusion::kNever;
};

class BatchIterator : public Iterator {
 public:
  explicit BatchIterator(std::shared_ptr<const Batching> batching)
      : batching_(std::move(batching)), input_(batching_->input()) {}

  void Transfer(State& state) override {
    state.Of("batch").Keep(turn_, count_, parts_, error_).MaybeInput(input_);
    State::Check(turn_ < batching_->sizes.size() && count_ >= 0 &&
                 (!error_.ok() || parts_.size() == count_ * batching_->components));
  }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    const int64_t size = batching_->sizes[turn_];
    try {
      if (!Gather(pump, out, size)) return Pull::kPending;
      ThrowIfError(error_);
      const bool is_wanted = input_ || (count_ > 0 && !batching_->drops_remainder);
      if (is_wanted)
        out = size == 0 ? batching_->empty : batching_->stack ? batching_->stack(parts_) : std::move(parts_);
      turn_ = (turn_ + 1) % batching_->sizes.size();
      Clear();
      return is_wanted ? Pull::kElement : Pull::kEnd;
    } catch (...) {
      Clear();
      throw;
    }
  }

  // Returns false if it must wait.
  bool Gather(Pump& pump, Element& element, int64_t size) {
    const int64_t sure_count = SureCount(batching_->cardinality, size);
    for (; input_ && count_ < size; ++count_) {
      Pull pull = Pull::kElement;
      try {
        pull = input_->Next(pump, element);
      } catch (const Error& error) {
        if (!IsFused(pump.caller().pipeline->options())) throw;
        if (error_.ok()) error_ = error.status();
        continue;
      }
      if (pull == Pull::kPending) return false;
      if (pull == Pull::kEnd) {
        input_.reset();
        break;
      }
      Require(element.size() == batching_->components, "an element has ", element.size(),
              " components, but the batch has ", batching_->components);
      budget_.Add(element, sure_count);
      for (Tensor& component : element) parts_.push_back(std::move(component));
    }
    return true;
  }

  bool IsFused(const DataOptions& options) const {
    using enum MapFusion;
    const MapFusion fusion = batching_->fusion;
    return fusion == kAlways ||
           (options.fuses_map_and_batch &&
            (fusion == kIfAllowed || (fusion == kIfNoopsAreDropped && options.drops_noops)));
  }

  void Clear() {
    error_ = {};
    parts_.clear();
    count_ = 0;
    budget_.Reset();
  }

  std::shared_ptr<const Batching> batching_;
  IteratorPtr input_;
  size_t turn_ = 0;
  int64_t count_ = 0;
  Element parts_;
  // The first of a fused batch.
  Status error_;
  BufferBudget budget_{"the batch"};
};

}  // namespace

Element Stack(const Element& parts, size_t components) {
  const auto rows = static_cast<int64_t>(parts.size() / components);
  Element batch;
  batch.reserve(components);
  for (size_t component = 0; component < components; ++component) {
    const Tensor& first = parts[component];
    Tensor& stack = batch.emplace_back(first.dtype(), JoinShapes({rows}, first.shape(), 0));
    for (int64_t row = 0; row < rows; ++row) {
      const Tensor& part = parts[row * components + component];
      Require(part.shape() == first.shape(), "Cannot batch tensors with different shapes in component ",
              component, ". First element had shape ", first.shape(), " and element ", row, " had shape ",
              part.shape(), "; use padded_batch");
      CopyElements(part, 0, stack, row * first.elements(), first.elements());
    }
  }
  return batch;
}

namespace {

std::shared_ptr<Batching> BatchingOf(Dataset& dataset, Opener input, int64_t cardinality, int64_t size,
                                     bool drops_remainder) {
  const size_t components = dataset.structure.types.size();
  Require(components > 0, "a batch needs at least one component");
  dataset.cardinality = cardinality < 0
                            ? cardinality
                            : cardinality / size + (cardinality % size != 0 && !drops_remainder ? 1 : 0);
  return std::make_shared<Batching>(Batching{
      std::move(input), {size}, drops_remainder, cardinality, components, [components](const Element& parts) {
        return Stack(parts, components);
      }});
}

// For an op whose first inputs are the dataset and the size, and whose last may be drop_remainder.
std::shared_ptr<Batching> BatchingOf(Dataset& dataset, bool has_drop_remainder) {
  return BatchingOf(dataset, InputOf(dataset), dataset.Input()->cardinality,
                    dataset.Positive(1, "batch_size"),
                    has_drop_remainder && dataset.Flag(-1, "drop_remainder"));
}

bool IsNoop(const Dataset& dataset) {
  const std::string& op = dataset.recipe.op;
  if (op == "TakeDataset") return dataset.Int(1, "count") < 0;
  if (op == "SkipDataset" || op == "PrefetchDataset") return dataset.Int(1, "count") == 0;
  return (op == "RepeatDataset" || op == "ShardDataset") && dataset.Int(1, "count") == 1;
}

// As TensorFlow's rewrites would decide.
MapFusion FusionWith(DatasetPtr input) {
  const MapFusion fusion = IsNoop(*input) ? MapFusion::kIfNoopsAreDropped : MapFusion::kIfAllowed;
  while (IsNoop(*input)) input = input->Input();
  const std::string& op = input->recipe.op;
  return op == "MapDataset" || op.starts_with("ParallelMapDataset") ? fusion : MapFusion::kNever;
}

Opener Batch(Dataset& dataset) {
  const auto batching = BatchingOf(dataset, dataset.recipe.op.ends_with("V2"));
  batching->fusion = FusionWith(dataset.Input());
  return Opens<BatchIterator>(batching);
}

Opener ParallelBatch(Dataset& dataset) {
  const auto batching = BatchingOf(dataset, true);
  Stacker stack = std::exchange(batching->stack, nullptr);
  return InParallel(Opens<BatchIterator>(batching), ReadAheadOptions::ForCalls(dataset, 2), std::move(stack));
}

// A negative size in `padded` stands for the longest in the batch.
Tensor StackPadded(const Element& parts, size_t component, size_t components,
                   const std::vector<int64_t>& padded, const Tensor& padding) {
  std::vector<int64_t> sizes = padded;
  for (size_t index = component; index < parts.size(); index += components) {
    const Tensor& part = parts[index];
    Require(part.dtype() == padding.dtype(), "component ", component, " is ", part, ", but is padded with ",
            padding.dtype());
    Require(part.rank() == std::ssize(padded),
            "All elements in a batch must have the same rank as the padded shape for component ", component,
            ": expected rank ", padded.size(), " but got ", part);
    for (int axis = 0; axis < part.rank(); ++axis) {
      if (padded[axis] >= 0 && part.dim(axis) > padded[axis]) {
        throw DataLoss("Attempted to pad to a smaller size than the input element: ", part, " exceeds ",
                       padded, "; cut the element or pad to more");
      }
      sizes[axis] = std::max(sizes[axis], part.dim(axis));
    }
  }
  const Shape row_shape(sizes);
  Tensor stack(padding.dtype(), JoinShapes({static_cast<int64_t>(parts.size() / components)}, row_shape, 0));
  FillWith(padding, stack);
  Layout row = DenseLayout(sizes);
  for (size_t index = component; index < parts.size(); index += components) {
    const std::span<const int64_t> dims = parts[index].shape().dims();
    CopyStrided(dims, parts[index], DenseLayout(dims), stack, row);
    row.offset += row_shape.elements();
  }
  return stack;
}

Opener PaddedBatch(Dataset& dataset) {
  const auto batching = BatchingOf(dataset, dataset.recipe.op.ends_with("V2"));
  const auto components = static_cast<int>(batching->components);
  Require(dataset.attrs().Int("N") == components, "there are ", dataset.attrs().Int("N"),
          " padded shapes for ", components, " components");
  std::vector<std::vector<int64_t>> shapes;
  Element paddings;
  for (int index = 0; index < components; ++index) {
    shapes.push_back(WithRank(dataset.Argument(2 + index), 1, "a padded shape").ToInts());
    for (const int64_t size : shapes.back()) Require(size >= -1, shapes.back(), " is no padded shape");
    paddings.push_back(WithRank(dataset.Argument(2 + components + index), 0, "a padding value"));
  }
  batching->stack = [shapes, paddings](const Element& parts) {
    Element batch;
    for (size_t index = 0; index < shapes.size(); ++index) {
      batch.push_back(StackPadded(parts, index, shapes.size(), shapes[index], paddings[index]));
    }
    return batch;
  };
  return Opens<BatchIterator>(batching);
}

// The rows as the three boxes of one sparse tensor. A negative size in `sizes` stands for the longest.
Element StackSparsely(const Element& rows, std::vector<int64_t> sizes) {
  const std::vector<int64_t> most = sizes;
  const auto rank = std::ssize(sizes);
  std::vector<int64_t> indices;
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    const Shape& shape = rows[row].shape();
    Require(shape.rank() == rank, "Input element had shape ", shape,
            " that is incompatible with the row shape ", most);
    for (int axis = 0; axis < rank; ++axis) {
      if (most[axis] >= 0 && shape[axis] > most[axis])
        throw DataLoss("Input element had shape ", shape, " that is larger than the row shape ", most);
      sizes[axis] = std::max(sizes[axis], shape[axis]);
    }
    for (int64_t element = 0; element < shape.elements(); ++element) {
      indices.resize(indices.size() + rank + 1, row);
      for (int64_t axis = rank, rest = element; axis-- > 0; rest /= shape[axis])
        indices.end()[axis - rank] = rest % shape[axis];
    }
  }
  sizes.insert(sizes.begin(), std::ssize(rows));
  const Tensor values = JoinElements(rows[0].dtype(), rows);
  return {BoxSparse(Tensor::Of({values.elements(), rank + 1}, indices), values, Tensor::Vector(sizes))};
}

Opener SparseBatch(Dataset& dataset) {
  Require(dataset.Input()->structure.types.size() == 1 && dataset.structure.types.size() == 1,
          "DenseToSparseBatchDataset only supports inputs with a single component");
  const auto batching = BatchingOf(dataset, false);
  const std::vector<int64_t> sizes = WithRank(dataset.Argument(2), 1, "row_shape").ToInts();
  for (const int64_t size : sizes) Require(size >= -1, "Dimension ", size, " must be >= -1");
  batching->stack = [sizes](const Element& rows) { return StackSparsely(rows, sizes); };
  return Opens<BatchIterator>(batching);
}

class UnbatchIterator : public Iterator {
 public:
  explicit UnbatchIterator(const DatasetPtr& input) : input_(input->Open()) {}

  void Transfer(State& state) override { state.Of("unbatch").Keep(slices_).Input(input_); }

 private:
  Pull Advance(Pump& pump, Element& out) override {
    while (!slices_.Take(out)) {
      if (const Pull pull = input_->Next(pump, out); pull != Pull::kElement) return pull;
      slices_ = Slices(std::move(out));
    }
    return Pull::kElement;
  }

  IteratorPtr input_;
  Slices slices_;
};

Opener Unbatch(Dataset& dataset) {
  const DatasetPtr input = dataset.Input();
  if (input->cardinality < 0) dataset.cardinality = input->cardinality;
  for (const PartialShape& shape : input->structure.shapes) {
    if (!shape.dims.empty() && shape.dims[0] > 0)
      dataset.cardinality = CountTimes(input->cardinality, shape.dims[0]);
  }
  return Opens<UnbatchIterator>(input);
}

Opener Rebatch(Dataset& dataset) {
  const Tensor& sizes = dataset.Argument(1);
  Require(sizes.rank() <= 1 && sizes.elements() > 0, "`batch_sizes` must be a scalar or a vector, but is ",
          sizes);
  const auto batching = BatchingOf(dataset, Opens<UnbatchIterator>(dataset.Input()), kUnknown, 1,
                                   dataset.Flag(2, "drop_remainder"));
  batching->sizes = sizes.ToInts();
  Require(std::ranges::min(batching->sizes) >= 0, "`batch_sizes` must not be negative");
  for (size_t index = 0; index < batching->components; ++index) {
    Shape shape{0};
    const std::vector<int64_t>& dims = dataset.structure.shapes[index].dims;
    for (size_t axis = 1; axis < dims.size(); ++axis) shape.Append(std::max<int64_t>(dims[axis], 0));
    batching->empty.emplace_back(dataset.structure.types[index], shape);
  }
  return Opens<BatchIterator>(batching);
}

}  // namespace

Opener Batched(Dataset& dataset, Opener input, int64_t cardinality, int64_t size, bool drops_remainder) {
  const auto batching = BatchingOf(dataset, std::move(input), cardinality, size, drops_remainder);
  batching->fusion = MapFusion::kAlways;
  return Opens<BatchIterator>(batching);
}

void AddBatchingOps(OpRegistry& ops) {
  constexpr std::string_view kInputs = "(input_dataset: variant, batch_size: int64";
  constexpr std::string_view kDrops = ", drop_remainder: bool)";
  constexpr std::string_view kCopies = "parallel_copy: bool = false, ";
  AddDataset<Batch>(ops, Cat("BatchDataset", kInputs, ")"), {kTyped, kNamed});
  AddDataset<Batch>(ops, Cat("BatchDatasetV2", kInputs, kDrops), {kCopies, kTyped, kNamed});
  AddDataset<ParallelBatch>(ops, Cat("ParallelBatchDataset", kInputs, ", num_parallel_calls: int64", kDrops),
                            {kCopies, kTyped, kOrdered, kNamed});
  constexpr std::string_view kPadding = ", padded_shapes: N * int64, padding_values: Toutput_types";
  constexpr std::string_view kPadded = "Toutput_types: list(type), output_shapes: list(shape), N: int, ";
  AddDataset<PaddedBatch>(ops, Cat("PaddedBatchDataset", kInputs, kPadding, ")"), {kPadded, kNamed});
  AddDataset<PaddedBatch>(ops, Cat("PaddedBatchDatasetV2", kInputs, kPadding, kDrops),
                          {kCopies, kPadded, kNamed});
  AddDataset<Rebatch>(
      ops, "RebatchDatasetV2(input_dataset: variant, batch_sizes: int64, drop_remainder: bool)", {kTyped});
  AddDataset<SparseBatch>(ops, Cat("DenseToSparseBatchDataset", kInputs, ", row_shape: int64)"), {kTyped});
  AddDataset<Unbatch>(ops, "UnbatchDataset(input_dataset: variant)", {kTyped, kNamed});
}

}  // namespace runnel::data
