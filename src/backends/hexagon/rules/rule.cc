#include "backends/hexagon/rules/rule.h"

#include <algorithm>

#include "base/error.h"

namespace runnel {
namespace {

int RankOf(const Shape& padded, int rank) { return padded[0] != 1 ? 4 : rank; }

}  // namespace

TableValue TableValue::Of(const Tables::Constant& constant) {
  return {constant.value.dtype(), constant.shape, kUnknownRank, constant.value};
}

Shape PaddedToFour(const Shape& shape) {
  if (shape.rank() > 4) throw Unimplemented("the tables hold four axes at most, and ", shape, " has more");
  Shape padded = shape;
  while (padded.rank() < 4) padded.Insert(0, 1);
  return padded;
}

void CheckTensorSize(DType dtype, const Shape& shape) {
  int64_t bytes = PlainSize(dtype);
  for (const int64_t size : shape) {
    Require(size <= Tables::kMostTensorBytes / bytes, "a tensor must be under 2 GiB, and ", dtype, shape,
            " is not");
    bytes *= std::max<int64_t>(size, 1);
  }
}

RuleCall::RuleCall(const Tables::Node& node, std::vector<TableValue> inputs, bool wants_reference)
    : node_(node), wants_reference_(wants_reference), result_{.operands = std::move(inputs)} {
  for (TableValue& input : result_.operands) input.rank = RankOf(input.shape, input.rank);
}

void RuleCall::TakesBetween(int least, int most) const {
  Require(count() >= least && count() <= most, "it has ", count(), " inputs, but takes ", least,
          least == most ? "" : Cat(" to ", most));
}

const TableValue& RuleCall::In(int index) const {
  Require(index < count(), "it has ", count(), " inputs, which is too few");
  const TableValue& value = result_.operands[index];
  Require(value.dtype != DType::kInvalid, "its input ", index, " is a constant with no data");
  return value;
}

const TableValue& RuleCall::In(int index, std::initializer_list<DType> dtypes) const {
  const TableValue& value = In(index);
  if (std::ranges::none_of(dtypes, [&](DType dtype) { return CodeDType(dtype) == CodeDType(value.dtype); }))
    throw Unimplemented("its input ", index, " is ", value.dtype, ", and the device takes ", *dtypes.begin(),
                        " there");
  return value;
}

void RuleCall::TakesScalars(int first, int end) const {
  for (int index = first; index < end; ++index)
    Require(Floats(index).shape.elements() == 1, "its input ", index, " must be one number, not ",
            In(index).shape);
}

std::vector<int64_t> RuleCall::Ints(int index) const {
  const Tensor& constant = In(index, {DType::kInt32, DType::kInt64}).constant;
  if (!constant.has_value())
    throw Unimplemented("its input ", index, " is not a constant, which the device needs");
  Require(constant.elements() <= 8, "its input ", index, " has ", constant.elements(),
          " numbers, which is too many");
  std::vector<int64_t> values = constant.ToInts();
  for (const int64_t value : values)
    Require(value >= INT32_MIN && value <= INT32_MAX, "its input ", index, " holds ", value,
            ", which is too large");
  return values;
}

int64_t RuleCall::Int(int index) const {
  const std::vector<int64_t> values = Ints(index);
  Require(values.size() == 1, "its input ", index, " must be one number, not ", values);
  return values[0];
}

std::array<int64_t, 2> RuleCall::Spatial(int index) const {
  const Shape& shape = result_.operands.at(index).shape;
  if (shape[0] != 1 || shape[3] != 1)
    throw Unimplemented("its input ", index, " says ", shape,
                        ", and a window moves only along height and width");
  return {shape[1], shape[2]};
}

int RuleCall::Axis(int64_t axis, const TableValue& of) {
  const int rank = of.rank == TableValue::kUnknownRank ? 4 : of.rank;
  if (of.rank == TableValue::kUnknownRank && axis >= 0 && axis != 3) {
    throw Unimplemented("its axis ", axis,
                        " counts from the front of a tensor whose rank the tables do not give");
  }
  return NormalizeAxis(axis, rank) + 4 - rank;
}

void RuleCall::Output(DType dtype, const Shape& shape, int rank) {
  CheckTensorSize(dtype, shape);
  result_.outputs.push_back({dtype, shape, RankOf(shape, rank)});
  result_.sources.push_back(Resolution::kOwnBuffer);
}

void RuleCall::OutputRange() {
  for (int end = 0; end < 2; ++end) Output(DType::kFloat, {1, 1, 1, 1}, 0);
}

void RuleCall::Forward(int input, const Shape& shape, int rank) {
  const TableValue& source = In(input);
  Require(shape.elements() == source.shape.elements(), "cannot reshape ", source.shape, " to ", shape);
  Output(source.dtype, shape, rank);
  if (source.constant.has_value()) result_.outputs.back().constant = source.constant.Reshaped(shape);
  result_.sources.back() = input;
}

void RuleCall::SetOperand(int index, const Tensor& constant) {
  if (index == count()) result_.operands.emplace_back();
  result_.operands.at(index) = {constant.dtype(), PaddedToFour(constant.shape()), constant.rank(), constant};
}

Shape PlaceWindow(const Shape& image, std::array<int64_t, 2> size, std::array<int64_t, 2> stride,
                  std::array<int64_t, 2> dilation, Tables::Padding padding, int64_t depth,
                  device::Window& window) {
  Require(padding != Tables::Padding::kNone, "its padding_id is 0, but a window needs 1 (VALID) or 2 (SAME)");
  Shape result{image[0], 1, 1, depth};
  for (int axis = 0; axis < 2; ++axis) {
    for (const int64_t value : {size[axis], stride[axis], dilation[axis]})
      Require(value > 0 && value <= INT32_MAX, "a window's size, stride or dilation is ", value);
    const int64_t input = image[axis + 1];
    const int64_t extent = (size[axis] - 1) * dilation[axis] + 1;
    Require(input + extent <= INT32_MAX, "its window spans ", extent, " pixels, which is too many");
    const bool is_same = padding == Tables::Padding::kSame;
    const int64_t reach = is_same ? input : input - extent + 1;
    Require(reach > -stride[axis], "its window of ", extent, " does not fit in ", image);
    const int64_t output = (reach + stride[axis] - 1) / stride[axis];
    result.Set(axis + 1, output);
    window.size[axis] = size[axis];
    window.stride[axis] = stride[axis];
    window.dilation[axis] = dilation[axis];
    window.padding[axis] =
        is_same ? std::max<int64_t>(0, (output - 1) * stride[axis] + extent - input) / 2 : 0;
  }
  return result;
}

}  // namespace runnel
