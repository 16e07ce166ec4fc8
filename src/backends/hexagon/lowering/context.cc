#include "backends/hexagon/lowering/context.h"

#include <absl/strings/str_split.h>

#include <algorithm>

#include "base/error.h"
#include "kernels/copy.h"

namespace runnel {

Lowering::Edge Lowering::Find(Endpoint value, LoweredValues& values, TableBuilder& tables) {
  const std::pair key(value.node->id, value.port);
  if (const auto found = values.find(key); found != values.end()) return found->second;
  const Tensor* constant = ConstantValue(value);
  if (constant == nullptr)
    throw Unimplemented("the device does not compute output ", value.port, " of ", *value.node);
  return values[key] = tables.Constant(value.node->name, *constant);
}

Shape GraphFacts::ShapeOf(Endpoint value) const {
  const PartialShape& shape = shapes.Of(value).shape;
  if (!shape.IsFullyKnown())
    throw Unimplemented("the shape that ", *value.node, " gives does not follow from those of the inputs");
  return shape.ToShape();
}

std::vector<Lowering::Edge> Lowering::Inputs() const {
  std::vector<Edge> inputs(node.inputs.size());
  for (int index = 0; index < std::ssize(inputs); ++index) inputs[index] = In(index);
  return inputs;
}

Shape Lowering::OutShape(int port) const { return facts_.ShapeOf({const_cast<Node*>(&node), port}); }

std::vector<int64_t> Lowering::Ints(int index) const {
  if (const Tensor* constant = Known(index)) return constant->ToInts();
  const auto& elements = facts_.shapes.Of(node.inputs[index]).elements;
  const auto is_known = [](std::optional<int64_t> element) { return element && !IsSymbol(*element); };
  if (!elements || !std::ranges::all_of(*elements, is_known))
    throw Unimplemented("its input ", index, " is not a constant, which the device needs");
  std::vector<int64_t> values;
  for (const std::optional<int64_t> element : *elements) values.push_back(*element);
  return values;
}

int64_t Lowering::Int(int index) const {
  const std::vector<int64_t> values = Ints(index);
  Require(values.size() == 1, "its input ", index, " must be one number, not ", values);
  return values[0];
}

Lowering::Edge Lowering::IntsConstant(std::string_view role, const std::vector<int64_t>& values) const {
  for (const int64_t value : values)
    Require(value == static_cast<int32_t>(value), "its ", role, " holds ", value, ", which is too large");
  return Constant(role, Tensor::Vector(std::vector<int32_t>(values.begin(), values.end())));
}

Lowering::Edge Lowering::AxisConstant(int64_t axis, int rank) const {
  return IntsConstant("axis", {NormalizeAxis(axis, rank) - rank});
}

Lowering::Edge Lowering::Add(std::string_view type, std::vector<Edge> inputs, Tables::Padding padding) const {
  return tables.Add(NameFor(type), type, std::move(inputs), padding);
}

Lowering::Edge Lowering::Transpose(Edge value, const std::vector<int64_t>& order) const {
  const Edge permutation = IntsConstant("perm", order);
  const Edge result = Add("Transpose", {value, permutation, tables.TrueRank(std::ssize(order), 2)});
  const Tensor constant = tables.ValueOf(value).constant;
  if (!constant.has_value()) return result;
  return Constant("transposed",
                  Transposed(constant.Reshaped(constant.shape().Sub(4 - std::ssize(order), 4)), order));
}

Lowering::Edge Lowering::Pad(Edge value, const std::vector<int64_t>& amounts, const Tensor* fill) const {
  if (std::ranges::count(amounts, 0) == std::ssize(amounts)) return value;
  Require(amounts.size() <= 8 && std::ranges::max(amounts) <= INT32_MAX && std::ranges::min(amounts) >= 0,
          "cannot pad by ", amounts);
  std::vector<int32_t> rows(8 - amounts.size());
  rows.insert(rows.end(), amounts.begin(), amounts.end());
  const Edge paddings = Constant("paddings", Tensor::Of(Shape{4, 2}, rows));
  return fill != nullptr ? Add("PadV2", {value, paddings, Constant("fill", *fill)})
                         : Add("Pad", {value, paddings});
}

Lowering::Edge Lowering::Slice(Edge value, const std::vector<int64_t>& begin, const Shape& sizes) const {
  if (PaddedToFour(sizes) == tables.ValueOf(value).shape && std::ranges::count(begin, 0) == std::ssize(begin))
    return value;
  return Add("Slice",
             {value, IntsConstant("begin", begin), IntsConstant("size", {sizes.begin(), sizes.end()})});
}

void Lowering::Set(int port, Edge value) const {
  const TableValue& result = tables.ValueOf(value);
  const DType dtype = facts_.types[node.id].outputs.at(port).dtype;
  if (result.dtype != dtype || result.shape != PaddedToFour(OutShape(port))) {
    throw Unimplemented("it gives ", dtype, OutShape(port), ", and the device would give ", result.dtype,
                        result.shape);
  }
  values_[{node.id, port}] = value;
}

void Lowering::SetAll(Edge first) const {
  for (int port = 0; port < std::ssize(facts_.types[node.id].outputs); ++port) Set(port, {first.id, port});
}

void LoweringTable::Add(std::string_view ops, LowerFunction lower) {
  for (const absl::string_view op : absl::StrSplit(ToAbsl(ops), ' ')) functions_[ToStd(op)] = lower;
}

LowerFunction LoweringTable::Find(std::string_view op) const {
  const auto found = functions_.find(op);
  return found != functions_.end() ? found->second : nullptr;
}

}  // namespace runnel
