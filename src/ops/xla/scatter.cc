// XLA's gather and scatter, which move windows of an operand that start at given indices.

#include "ops/xla/scatter.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "base/memory_limit.h"
#include "base/parallel.h"
#include "formats/xla_dimensions.h"
#include "graph/shapes/rule.h"
#include "kernels/broadcast.h"
#include "kernels/copy.h"
#include "kernels/scatter.h"
#include "ops/array/writable.h"
#include "ops/xla/slices.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel::xla {
namespace {

struct WindowNumbers {
  explicit WindowNumbers(const Attrs& attrs)
      : WindowNumbers(XlaDimensions(attrs.String("dimension_numbers"))) {}
  explicit WindowNumbers(const XlaDimensions& numbers)
      : window(numbers.Axes(XlaDimensions::kWindowAxes)),
        indexed(numbers.Axes(XlaDimensions::kIndexedAxes)),
        operand_batch(numbers.Axes(XlaDimensions::kOperandBatchAxes)),
        index_batch(numbers.Axes(XlaDimensions::kIndexBatchAxes)),
        collapsed(Joined(numbers.Axes(XlaDimensions::kCollapsedAxes), operand_batch)),
        index_axis(numbers.Axis(XlaDimensions::kIndexAxis)) {}

  // The axes of the indices that tell one window from another.
  Axes BatchAxes(int64_t index_rank) const {
    return OtherAxes(index_rank, index_axis == index_rank ? Axes() : Axes{index_axis});
  }
  // The order that brings a gather's result, or a scatter's updates, to [windows..., elements of one...].
  Axes WindowsFirst(int64_t rank) const { return Joined(OtherAxes(rank, window), window); }

  Axes window, indexed, operand_batch, index_batch, collapsed;
  int64_t index_axis;
};

// Where the windows lie among an operand's elements. Each is some runs of adjacent ones.
struct Windows {
  enum Outside : uint8_t { kClamp, kSkip };

  Windows(const WindowNumbers& numbers, const Shape& operand, const Tensor& indices, const Shape& sizes,
          Outside outside) {
    const Axes batch_axes = numbers.BatchAxes(indices.rank());
    const Shape batch(Picked(indices.shape(), batch_axes));
    Require(sizes.rank() == operand.rank() &&
                (batch.elements() == 0 || std::ranges::equal(sizes, operand, std::less_equal())),
            "a window of shape ", sizes, " does not fit in ", operand);
    shape = batch;
    shape.Append(Shape(Picked(sizes, OtherAxes(operand.rank(), numbers.collapsed))));
    if (shape.elements() == 0) return;
    Require(shape.elements() / batch.elements() == sizes.elements(), "a window of shape ", sizes,
            " cannot lose its axes ", numbers.collapsed);
    const Dims strides = RowMajorStrides(operand.dims());
    FindRuns(operand, sizes, strides);
    CheckRoomFor(8.0 * static_cast<double>(batch.elements()));
    starts.resize(batch.elements());
    AddBatchOffsets(numbers, operand, indices.shape(), batch_axes, strides);
    const Axes given =
        ReadStarts(Permuted(indices, Joined(batch_axes, OtherAxes(indices.rank(), batch_axes))));
    Require(given.size() == starts.size() * numbers.indexed.size(), "the indices ", indices,
            " must hold a start for each of the axes ", numbers.indexed);
    auto next = given.begin();
    for (int64_t& start : starts) {
      for (const int64_t axis : numbers.indexed) {
        const int64_t wanted = *next++;
        const int64_t index = std::clamp<int64_t>(wanted, 0, operand.dims()[axis] - sizes.dims()[axis]);
        start = start < 0 || (outside == kSkip && index != wanted) ? -1 : start + index * strides[axis];
      }
    }
  }

  // Calls body(offset in the operand, offset among the windows' elements) for each run of some windows.
  template <class Body>
  void ForEachRun(int64_t begin, int64_t end, const Body& body) const {
    for (int64_t window = begin; window < end; ++window) {
      if (starts[window] < 0) continue;
      for (int64_t run = 0; run < std::ssize(runs); ++run)
        body(starts[window] + runs[run], (window * std::ssize(runs) + run) * length);
    }
  }

  Shape shape;  // [windows..., elements of one...]
  Axes starts;  // Negative for a window that is skipped.
  Axes runs = {0};
  int64_t length = 1;

 private:
  void FindRuns(const Shape& operand, const Shape& sizes, const Dims& strides) {
    int axis = operand.rank();
    while (axis > 0 && length == strides[axis - 1]) length *= sizes[--axis];
    while (axis-- > 0) {
      const int64_t inner = std::ssize(runs);
      for (int64_t run = inner; run < inner * sizes[axis]; ++run)
        runs.push_back(runs[run - inner] + strides[axis]);
    }
  }

  void AddBatchOffsets(const WindowNumbers& numbers, const Shape& operand, const Shape& indices,
                       const Axes& batch_axes, const Dims& strides) {
    OtherAxes(operand.rank(), Joined(numbers.indexed, numbers.operand_batch));
    OtherAxes(indices.rank(), numbers.index_batch);
    Require(Picked(operand, numbers.operand_batch) == Picked(indices, numbers.index_batch),
            "the batch axes of ", operand, " and ", indices, " must have the same sizes");
    const Dims steps = RowMajorStrides(Picked(indices, batch_axes));
    for (size_t pair = 0; pair < numbers.index_batch.size(); ++pair) {
      const auto found = std::ranges::find(batch_axes, numbers.index_batch[pair]);
      Require(found != batch_axes.end(), "index_vector_dim cannot be a batch axis");
      const int64_t axis = numbers.operand_batch[pair];
      for (int64_t window = 0; window < std::ssize(starts); ++window)
        starts[window] += window / steps[found - batch_axes.begin()] % operand.dims()[axis] * strides[axis];
    }
  }
};

class Gather : public Kernel {
 public:
  explicit Gather(const KernelSetup& setup) : numbers_(setup.attrs) {}

  void Run(KernelContext& c) const override {
    const Tensor& x = c.input(0);
    const size_t size = PlainSize(x.dtype());
    if (size == 0) ThrowUnsupportedDType(x.dtype());
    const Windows windows(numbers_, x.shape(), c.input(1), c.input(2).ToShape(), Windows::kClamp);
    Tensor result(x.dtype(), windows.shape);
    const auto* const from = static_cast<const char*>(x.raw());
    auto* const to = static_cast<char*>(result.mutable_raw());
    const double window_ns = static_cast<double>(windows.runs.size()) *
                             (4 + kVectorElementNs * static_cast<double>(windows.length));
    ParallelFor(std::ssize(windows.starts), window_ns, [&](int64_t begin, int64_t end) {
      windows.ForEachRun(begin, end, [&](int64_t source, int64_t target) {
        std::memcpy(to + target * size, from + source * size, windows.length * size);
      });
    });
    c.SetOutput(0, Permuted(result, Inverse(numbers_.WindowsFirst(result.rank()))));
  }

 private:
  WindowNumbers numbers_;
};

void GatherShape(ShapeContext& c) {
  const WindowNumbers numbers(c.attrs());
  const Sizes sizes = c.Spelled(2);
  const Sizes windows = Picked(c.Dims(1), numbers.BatchAxes(std::ssize(c.Dims(1)))) +
                        Picked(sizes, OtherAxes(std::ssize(sizes), numbers.collapsed));
  c.Set(0, Picked(windows, Inverse(numbers.WindowsFirst(std::ssize(windows)))));
}

// Its inputs are some operands, the indices, and as many updates.
class Scatter : public Kernel {
 public:
  explicit Scatter(const KernelSetup& setup) : numbers_(setup.attrs), combine_(setup, "update_computation") {}

  void Run(KernelContext& c) const override {
    const int count = c.num_outputs();
    const Shape shape = AlikeInputs(c, 0, count)[0].shape();
    if (shape.elements() == 0) {
      for (int index = 0; index < count; ++index) c.SetOutput(index, c.input(index));
      return;
    }
    Tensors updates = AlikeInputs(c, count + 1, count);
    for (Tensor& update : updates) update = Permuted(update, numbers_.WindowsFirst(update.rank()));
    const Windows windows(numbers_, shape, c.input(count), WindowSizes(shape, updates[0].shape()),
                          Windows::kSkip);
    Require(windows.shape == updates[0].shape(), "the updates ", c.input(count + 1),
            " do not fit the indices ", c.input(count));
    std::vector<Tensor*> results(count);
    for (int index = 0; index < count; ++index) results[index] = &WritableCopy(c, index, index);
    if (count == 1 && IsPlain(updates[0].dtype()) && (combine_.loop() != nullptr || combine_.overwrites()))
      return ScatterRuns(windows, updates[0], *results[0]);
    Axes targets(updates[0].elements(), -1);
    windows.ForEachRun(0, std::ssize(windows.starts), [&](int64_t target, int64_t source) {
      for (int64_t i = 0; i < windows.length; ++i) targets[source + i] = target + i;
    });
    ScatterElements(combine_, updates, targets, results);
  }

 private:
  Shape WindowSizes(const Shape& operand, const Shape& updates) const {
    const Axes axes = OtherAxes(operand.rank(), numbers_.collapsed);
    Require(axes.size() == numbers_.window.size(), "the updates' window axes do not fit the operand ",
            operand);
    Axes sizes(operand.rank(), 1);
    for (size_t i = 0; i < axes.size(); ++i) sizes[axes[i]] = updates.dims().last(axes.size())[i];
    return Shape(sizes);
  }

  void ScatterRuns(const Windows& windows, const Tensor& updates, Tensor& result) const {
    const size_t size = PlainSize(result.dtype());
    const auto* const from = static_cast<const char*>(updates.raw());
    auto* const to = static_cast<char*>(result.mutable_raw());
    windows.ForEachRun(0, std::ssize(windows.starts), [&](int64_t target, int64_t source) {
      if (combine_.overwrites()) {
        std::memcpy(to + target * size, from + source * size, windows.length * size);
      } else {
        combine_.loop()(to + target * size, from + source * size, to + target * size, windows.length,
                        Repeat::kNeither);
      }
    });
  }

  WindowNumbers numbers_;
  ElementFunction combine_;
};

}  // namespace

// Round r takes the r-th update of every target, so that one call of the function does a whole round.
void ScatterElements(const ElementFunction& combine, const Tensors& updates, std::span<const int64_t> targets,
                     std::span<Tensor* const> results) {
  struct Round {
    Axes sources, targets;
  };
  std::vector<Round> rounds;
  absl::flat_hash_map<int64_t, size_t> seen;
  for (int64_t source = 0; source < std::ssize(targets); ++source) {
    if (targets[source] < 0) continue;
    const size_t round = seen[targets[source]]++;
    if (round == rounds.size()) rounds.emplace_back();
    rounds[round].sources.push_back(source);
    rounds[round].targets.push_back(targets[source]);
  }
  for (const Round& round : rounds) {
    Tensors old;
    for (const Tensor* result : results) old.push_back(ElementsAt(*result, round.targets));
    const Tensors fresh = combine.Combine(std::move(old), ElementsAt(updates, round.sources));
    for (size_t index = 0; index < results.size(); ++index)
      ScatterRows(nullptr, fresh[index], {}, round.targets, 1, *results[index]);
  }
}

void AddScatterOps(OpRegistry& ops) {
  constexpr std::string_view kAttrs = "dimension_numbers: string, indices_are_sorted: bool, Tindices: type";
  ops.Add<Gather>(Cat("XlaGather(operand: T, start_indices: Tindices, slice_sizes: Tindices) -> (output: T) "
                      "where T: type, ",
                      kAttrs),
                  GatherShape);
  ops.Add<Scatter>(
      Cat("XlaScatter(operand: T, scatter_indices: Tindices, updates: T) -> (output: T) where T: type, "
          "update_computation: func, ",
          kAttrs, " => {a}"));
  ops.Add<Scatter>(Cat(
      "_RunnelVariadicScatter(operands: T, scatter_indices: Tindices, updates: T) -> (outputs: T) where T: "
      "list(type), update_computation: func, ",
      kAttrs, " => {a}"));
}

}  // namespace runnel::xla
