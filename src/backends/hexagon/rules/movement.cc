// A list of sizes, positions or axes is for the last axes of a tensor, so its length is the true rank.
#include <algorithm>

#include "backends/hexagon/rules/rules.h"
#include "base/error.h"

namespace runnel::rules {
namespace {

using device::Kernel;

void CheckRank(const TableValue& x, int64_t rank) {
  Require(rank <= 4 && x.shape.Product(0, 4 - rank) == 1, "it has numbers for ", rank,
          " axes, which do not fit ", x.shape);
}

// Reads `count` elements along each axis, from `first` on and `step` apart.
struct Run {
  int64_t first = 0;
  int64_t count = 1;
  int64_t step = 1;
};

void OutputRuns(RuleCall& c, const std::vector<Run>& runs) {
  const TableValue& x = c.In(0);
  device::View& view = c.Run(Kernel::kCopyStrided).view;
  Shape shape{1, 1, 1, 1};
  int64_t first = 0;
  for (int axis = 4 - std::ssize(runs); const Run& run : runs) {
    const int64_t pitch = x.shape.Product(axis + 1, 4);
    shape.Set(axis, run.count);
    first += run.count > 0 ? run.first * pitch : 0;
    view.steps[axis++] = run.count > 1 ? run.step * pitch : 1;
  }
  view.first = first;
  c.Output(x.dtype, shape, std::ssize(runs));
}

void PadWith(RuleCall& c, device::Border border) {
  const TableValue& x = c.In(0);
  std::vector<int64_t> amounts = c.Ints(1);
  Require(amounts.size() % 2 == 0, "its paddings, ", amounts, ", do not come in pairs");
  amounts.insert(amounts.begin(), 8 - amounts.size(), 0);
  device::Instruction& instruction = c.Run(Kernel::kPad, border);
  Shape shape = x.shape;
  for (int axis = 0; axis < 4; ++axis) {
    const auto [least, most] = std::minmax(amounts[2 * axis], amounts[2 * axis + 1]);
    const int64_t mirrored = x.shape[axis] - (border == device::Border::kReflect ? 1 : 0);
    Require(least >= 0 && (border == device::Border::kConstant || most == 0 || most <= mirrored),
            "cannot pad ", x.shape, " by ", amounts);
    instruction.before[axis] = amounts[2 * axis];
    shape.Set(axis, x.shape[axis] + least + most);
  }
  c.Output(x.dtype, shape, x.rank);
}

}  // namespace

void Nop(RuleCall& c) {
  for (int index = 0; index < c.count(); ++index) c.Forward(index);
}

void Reshape(RuleCall& c) {
  std::vector<int64_t> sizes = c.Ints(1);
  if (const auto rest = std::ranges::find(sizes, -1); rest != sizes.end()) {
    *rest = 1;
    const int64_t others = Shape(sizes).elements();
    Require(others > 0, "it cannot work out the size that is -1, since another is 0");
    *rest = c.In(0).shape.elements() / others;
  }
  c.Forward(0, PaddedToFour(Shape(sizes)), std::ssize(sizes));
}

void Flatten(RuleCall& c) {
  c.TakesBetween(1, 2);
  const int64_t rank = c.count() == 2 ? c.In(1).shape.elements() : TableValue::kUnknownRank;
  c.Forward(0, {1, 1, 1, c.In(0).shape.elements()}, rank <= 4 ? rank : TableValue::kUnknownRank);
}

void ExpandDims(RuleCall& c) {
  c.Takes(3);
  const int64_t rank = c.Int(2);
  Require(rank >= 0, "its rank is negative");
  CheckRank(c.In(0), rank);
  Shape shape = c.In(0).shape.Sub(4 - rank, 4);
  shape.Insert(NormalizeAxis(c.Int(1), rank + 1), 1);
  c.Forward(0, PaddedToFour(shape), rank + 1);
}

void Transpose(RuleCall& c) {
  c.TakesBetween(2, 3);
  const TableValue& x = c.In(0);
  const std::vector<int64_t> order = c.Ints(1);
  const int rank = std::ssize(order);
  CheckRank(x, rank);
  device::View& view = c.Run(Kernel::kCopyStrided).view;
  Shape shape{1, 1, 1, 1};
  for (int axis = 0; axis < rank; ++axis) {
    Require(std::ranges::count(order, axis) == 1, order, " is not an order of axes");
  }
  for (int axis = 4 - rank; const int64_t source : order) {
    shape.Set(axis, x.shape[4 - rank + source]);
    view.steps[axis++] = x.shape.Product(4 - rank + source + 1, 4);
  }
  c.Output(x.dtype, shape, rank);
}

void Slice(RuleCall& c) {
  c.Takes(3);
  const std::vector<int64_t> begin = c.Ints(1);
  const std::vector<int64_t> sizes = c.Ints(2);
  Require(begin.size() == sizes.size(), "its begin, ", begin, ", and its size, ", sizes,
          ", differ in length");
  CheckRank(c.In(0), std::ssize(begin));
  std::vector<Run> runs;
  for (size_t axis = 0; axis < begin.size(); ++axis) {
    const int64_t left = c.In(0).shape[4 - begin.size() + axis] - begin[axis];
    const int64_t count = sizes[axis] == -1 ? left : sizes[axis];
    Require(begin[axis] >= 0 && count >= 0 && count <= left, "cannot take ", sizes, " at ", begin, " from ",
            c.In(0).shape);
    runs.push_back({begin[axis], count});
  }
  OutputRuns(c, runs);
}

// With no masks.
void StridedSlice(RuleCall& c) {
  c.Takes(4);
  const std::vector<int64_t> begin = c.Ints(1);
  const std::vector<int64_t> end = c.Ints(2);
  const std::vector<int64_t> steps = c.Ints(3);
  Require(begin.size() == end.size() && end.size() == steps.size(),
          "its begin, end and strides differ in length");
  CheckRank(c.In(0), std::ssize(begin));
  std::vector<Run> runs;
  for (size_t axis = 0; axis < begin.size(); ++axis) {
    const int64_t size = c.In(0).shape[4 - begin.size() + axis];
    const int64_t step = steps[axis];
    Require(step != 0, "a stride is zero");
    const auto place = [&](int64_t at) {
      return std::clamp<int64_t>(at < 0 ? at + size : at, step > 0 ? 0 : -1, step > 0 ? size : size - 1);
    };
    const int64_t distance = (place(end[axis]) - place(begin[axis])) * (step > 0 ? 1 : -1);
    runs.push_back(
        {place(begin[axis]), std::max<int64_t>(0, (distance + std::abs(step) - 1) / std::abs(step)), step});
  }
  OutputRuns(c, runs);
}

void Pad(RuleCall& c) {
  c.TakesBetween(2, 3);
  if (c.count() == 2) c.SetOperand(2, Tensor::Zeros(c.In(0).dtype, {}));
  Require(c.In(2, {c.In(0).dtype}).shape.elements() == 1, "it must pad with one value, not ", c.In(2).shape);
  PadWith(c, device::Border::kConstant);
}

// The third input is 0 for REFLECT and 1 for SYMMETRIC.
void MirrorPad(RuleCall& c) {
  c.Takes(3);
  PadWith(c, c.Int(2) == 0 ? device::Border::kReflect : device::Border::kSymmetric);
}

void JoinParts(RuleCall& c, Kernel kernel, int parts) {
  TableValue joined = c.In(1);
  for (int index = 2; index <= parts; ++index) joined.rank = std::max(joined.rank, c.In(index).rank);
  const int axis = RuleCall::Axis(c.Int(0), joined);
  for (int index = 2; index <= parts; ++index) {
    Shape part = c.In(index, {joined.dtype}).shape;
    joined.shape.Set(axis, joined.shape[axis] + part[axis]);
    part.Set(axis, joined.shape[axis]);
    Require(part == joined.shape, "cannot join ", c.In(1).shape, " and ", c.In(index).shape);
  }
  c.Run(kernel).axis = axis;
  c.OutputLike(joined);
}

void Concat(RuleCall& c) { JoinParts(c, Kernel::kConcat, c.count() - 1); }

// The indices count as a vector.
void Gather(RuleCall& c) {
  c.Takes(3);
  const TableValue& x = c.In(0);
  const int axis = RuleCall::Axis(c.Int(2), x);
  Shape shape = x.shape;
  shape.Set(axis, c.In(1, {DType::kInt32, DType::kInt64}).shape.elements());
  c.Run(Kernel::kGather).axis = axis;
  c.Output(x.dtype, shape, x.rank);
}

}  // namespace runnel::rules
