// Reductions with any function, over axes and over sliding windows.

#include "ops/xla/windows.h"

#include <algorithm>
#include <numeric>

#include "graph/shapes/rule.h"
#include "ops/arguments.h"
#include "ops/array/slice.h"
#include "ops/xla/scatter.h"
#include "ops/xla/slices.h"
#include "runtime/registry.h"

namespace runnel::xla {
namespace {

Tensors ReadEach(const Tensors& tensors, const Region& region) {
  Tensors parts;
  for (const Tensor& x : tensors) parts.push_back(ReadRegion(x, region));
  return parts;
}

// The initial values, which follow the operands, each repeated to fill `shape`.
Tensors InitialValues(const KernelContext& c, const Shape& shape) {
  Tensors values;
  for (int index = 0; index < c.num_outputs(); ++index)
    values.push_back(Broadcasted(WithRank(c.input(c.num_outputs() + index), 0, "init_value"), shape));
  return values;
}

void SetEach(KernelContext& c, const Tensors& results) {
  for (int index = 0; index < c.num_outputs(); ++index) c.SetOutput(index, results[index]);
}

class ReduceAxes : public Kernel {
 public:
  explicit ReduceAxes(const KernelSetup& setup)
      : axes_(setup.attrs.Ints("dimensions_to_reduce")), reducer_(setup, "reducer") {
    std::ranges::sort(axes_);
  }

  // Neighbours are combined in pairs, which keeps their order, until one is left.
  void Run(KernelContext& c) const override {
    Tensors values = AlikeInputs(c, 0, c.num_outputs());
    const Axes kept = OtherAxes(values[0].rank(), axes_);
    const Shape shape(Picked(values[0].shape(), kept));
    const int64_t rows = shape.elements();
    int64_t length = Shape(Picked(values[0].shape(), axes_)).elements();
    if (length == 0 || rows == 0) return SetEach(c, InitialValues(c, shape));
    for (Tensor& value : values) value = Permuted(value, Joined(kept, axes_));
    std::vector<Tensors> odd_ones;
    for (; length > 1; length /= 2) {
      if (length % 2 != 0) odd_ones.push_back(ReadEach(values, {{rows}, {length - 1, {length}}}));
      const auto every_other = [&](int64_t first) {
        return ReadEach(values, {{rows, length / 2}, {first, {length, 2}}});
      };
      values = reducer_.Combine(every_other(0), every_other(1));
    }
    for (Tensor& value : values) value.Reshape({rows});
    values = reducer_.Combine(InitialValues(c, {rows}), values);
    for (; !odd_ones.empty(); odd_ones.pop_back())
      values = reducer_.Combine(std::move(values), odd_ones.back());
    for (Tensor& value : values) value.Reshape(shape);
    SetEach(c, values);
  }

 private:
  Axes axes_;
  ElementFunction reducer_;
};

void ReducedShape(ShapeContext& c) {
  const Sizes sizes =
      Picked(c.Dims(0), OtherAxes(std::ssize(c.Dims(0)), c.attrs().Ints("dimensions_to_reduce")));
  for (int index = 0; index < std::ssize(c.outputs); ++index) c.Set(index, sizes);
}

class ReduceWindow : public Kernel {
 public:
  explicit ReduceWindow(const KernelSetup& setup) : reducer_(setup, "computation") {}

  void Run(KernelContext& c) const override {
    const int count = c.num_outputs();
    const auto list = [&](int index) { return c.input(2 * count + index).ToInts(); };
    Tensors values = AlikeInputs(c, 0, count);
    const Padding padding = Padding::Of(c.input(2 * count + 4), list(2));
    for (int index = 0; index < count; ++index)
      values[index] = padding.Apply(values[index], c.input(count + index));
    const SlidingWindow window(values[0].shape(), list(0), list(1), list(3));
    Tensors results = InitialValues(c, window.positions);
    if (window.positions.elements() == 0) return SetEach(c, results);
    if (const std::optional<int> axis = LongAxis(window, values[0].shape()))
      return SetEach(c, Doubling(std::move(results), std::move(values), window, *axis));
    for (int64_t element = 0; element < window.sizes.elements(); ++element)
      results =
          reducer_.Combine(std::move(results), ReadEach(values, {window.positions, window.Element(element)}));
    SetEach(c, results);
  }

 private:
  // The only axis that the window spans, if it moves in steps of one, as that of a running sum does.
  static std::optional<int> LongAxis(const SlidingWindow& window, const Shape& input) {
    constexpr int64_t kShortest = 8;
    const Dims dense = RowMajorStrides(input.dims());
    const auto axis = std::ranges::find(window.sizes, window.sizes.elements());
    if (window.sizes.elements() < kShortest || axis == window.sizes.end() ||
        window.position_strides != dense || window.element_strides != dense)
      return std::nullopt;
    return axis - window.sizes.begin();
  }

  // `spans` holds the reductions of runs of 1, 2, 4... elements, of which the window's length picks some.
  Tensors Doubling(Tensors results, Tensors spans, const SlidingWindow& window, int axis) const {
    const auto part = [&](int64_t first, int64_t size) {
      Axes begin(window.sizes.rank());
      Shape sizes = window.positions;
      begin[axis] = first;
      sizes.Set(axis, size);
      return ReadEach(spans, BoxIn(spans[0].shape(), begin, sizes.dims()));
    };
    const int64_t length = window.sizes[axis];
    for (int64_t span = 1; span <= length; span *= 2) {
      if ((length & span) != 0)
        results = reducer_.Combine(std::move(results), part(length % span, window.positions[axis]));
      const int64_t left = spans[0].dim(axis) - span;
      if (2 * span <= length) spans = reducer_.Combine(part(0, left), part(span, left));
    }
    return results;
  }

  ElementFunction reducer_;
};

void WindowedShape(ShapeContext& c) {
  ApplyFormula("{?a}", c);
  const Sizes window = c.Ints(-5);
  const Sizes margins = c.Ints(-1);
  Sizes sizes = c.Dims(0);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const Axes steps = {c.Ints(-4).at(axis), c.Ints(-3).at(axis), c.Ints(-2).at(axis)};
    const Padding padding{{margins.at(2 * axis)}, {margins.at(2 * axis + 1)}, {steps[1] - 1}};
    if (sizes[axis] >= 0) {
      sizes[axis] = SlidingWindow(padding.Around({sizes[axis]}), {window.at(axis)}, {steps[0]}, {steps[2]})
                        .positions[0];
    } else if (steps != Axes{1, 1, 1} || padding.low[0] + padding.high[0] + 1 != window.at(axis)) {
      sizes[axis] = kUnknown;
    }
  }
  for (int index = 0; index < std::ssize(c.outputs); ++index) c.Set(index, sizes);
}

// The gradient of a pooling: each value of `source` goes to the element that its window selects.
class SelectAndScatter : public Kernel {
 public:
  explicit SelectAndScatter(const KernelSetup& setup)
      : select_(setup, "select"), scatter_(setup, "scatter") {}

  void Run(KernelContext& c) const override {
    const Tensor& x = c.input(0);
    const Axes ones(x.rank(), 1);
    Tensor numbers(DType::kInt64, x.shape());
    std::iota(numbers.mutable_data<int64_t>(), numbers.mutable_data<int64_t>() + x.elements(), 0);
    numbers = Padding::Of(c.input(3), ones).Apply(numbers, Tensor::Scalar(int64_t{-1}));
    const SlidingWindow window(numbers.shape(), c.input(1).ToInts(), c.input(2).ToInts(), ones);
    Require(window.positions == c.input(4).shape(), "source must have the shape ", window.positions,
            " of the windows, but it is ", c.input(4));
    Tensor* const result = &c.Allocate(0, x.shape());
    FillWith(WithRank(c.input(5), 0, "init_value"), *result);
    if (x.elements() == 0 || window.positions.elements() == 0) return;
    Axes chosen(window.positions.elements(), -1);
    for (int64_t element = 0; element < window.sizes.elements(); ++element)
      Challenge(x, ReadStrided(window.positions, numbers, window.Element(element)).ToInts(), chosen);
    ScatterElements(scatter_, {c.input(4)}, chosen, {&result, 1});
  }

 private:
  // A negative position is padding, which never wins.
  void Challenge(const Tensor& x, const Axes& rivals, Axes& chosen) const {
    const auto values = [&](Axes positions) {
      std::ranges::replace(positions, -1, 0);
      return ElementsAt(x, positions);
    };
    const Tensor stays = select_({values(chosen), values(rivals)}).at(0);
    for (size_t i = 0; i < chosen.size(); ++i) {
      if (rivals[i] >= 0 && (chosen[i] < 0 || !stays.data<bool>()[i])) chosen[i] = rivals[i];
    }
  }

  ElementFunction select_;
  ElementFunction scatter_;
};

}  // namespace

SlidingWindow::SlidingWindow(const Shape& input, const Axes& window, const Axes& strides,
                             const Axes& dilations)
    : sizes(window), position_strides(RowMajorStrides(input.dims())), element_strides(position_strides) {
  for (const Axes* list : {&window, &strides, &dilations}) {
    Require(std::ssize(*list) == input.rank() &&
                std::ranges::all_of(*list, [](int64_t step) { return step > 0 && step <= INT32_MAX; }),
            "a window's sizes, strides and dilations must be positive, with one for each axis of ", input,
            ", but one is ", *list);
  }
  for (int axis = 0; axis < input.rank(); ++axis) {
    const int64_t room = input[axis] - (window[axis] - 1) * dilations[axis];
    positions.Append(room > 0 ? (room - 1) / strides[axis] + 1 : 0);
    position_strides[axis] *= std::min(strides[axis], input[axis]);
    element_strides[axis] *= std::min(dilations[axis], input[axis]);
  }
}

Layout SlidingWindow::Element(int64_t element) const {
  Layout layout{0, position_strides};
  for (int axis = sizes.rank(); axis-- > 0; element /= sizes[axis])
    layout.offset += element % sizes[axis] * element_strides[axis];
  return layout;
}

void AddWindowOps(OpRegistry& ops) {
  constexpr std::string_view kReducer = "dimensions_to_reduce: list(int), reducer: func";
  ops.Add<ReduceAxes>(Cat("XlaReduce(input: T, init_value: T) -> (output: T) where T: type, ", kReducer),
                      ReducedShape);
  ops.Add<ReduceAxes>(
      Cat("XlaVariadicReduce(input: N * T, init_value: N * T) -> (output: N * T) where N: int, T: type, ",
          kReducer),
      ReducedShape);
  ops.Add<ReduceAxes>(
      Cat("XlaVariadicReduceV2(inputs: T, init_values: T) -> (outputs: T) where T: list(type), ", kReducer),
      ReducedShape);
  constexpr std::string_view kWindow =
      "ReduceWindow(input: T, init_value: T, window_dimensions: Tindices, window_strides: Tindices, "
      "base_dilations: Tindices, window_dilations: Tindices, padding: Tindices) -> (output: T) "
      "where Tindices: type, computation: func, T: ";
  ops.Add<ReduceWindow>(Cat("Xla", kWindow, "type"), WindowedShape);
  ops.Add<ReduceWindow>(Cat("_RunnelVariadic", kWindow, "list(type)"), WindowedShape);
  ops.Add<SelectAndScatter>(
      "XlaSelectAndScatter(operand: T, window_dimensions: Tindices, window_strides: Tindices, padding: "
      "Tindices, "
      "source: T, init_value: T) -> (output: T) where T: type, Tindices: type, select: func, scatter: func "
      "=> {a}");
}

}  // namespace runnel::xla
