// Constants, and the ops that only move elements.

#include <algorithm>

#include "compiler/passes/values.h"
#include "compiler/stablehlo/importer.h"
#include "formats/xla_dimensions.h"

namespace runnel::stablehlo {
namespace {

constexpr int64_t kLongestShape = 16;

Values Constant(Site& site) {
  const Tensor& tensor = site.importer.Constant(site.op.At("value"));
  const Value value = Value::Of(site.emit.Constant(tensor), {tensor.shape().begin(), tensor.shape().end()});
  return {tensor.rank() > 0 ? value : Broadcast(site.emit, value, {}, site.type().sizes)};
}

// A vector of sizes, axes or indices. A short one that is broadcast stays a constant.
Endpoint IndexVector(const Site& site, size_t operand) {
  const Value& value = site.operand(operand);
  const bool repeats =
      value.deferred_rank == 0 && value.rank() == 1 && value.sizes[0] > 0 && value.sizes[0] <= kLongestShape;
  return AsIndices(
      site.emit, repeats ? site.emit.Op("Pack", Endpoints(value.sizes[0], value.data)) : site.Whole(operand));
}

// The shape that a dynamic op is given, or none for its static twin.
Endpoint GivenShape(const Site& site, size_t operand) {
  return operand < site.operands.size() ? IndexVector(site, operand) : Endpoint();
}

Values Iota(Site& site) {
  Emitter& emit = site.emit;
  const int64_t axis = site.Int("iota_dimension");
  const Value like{.sizes = site.type().sizes, .deferred_rank = 0, .shape = GivenShape(site, 0)};
  Require(like.shape.node != nullptr || !like.has_open_sizes(), "its size is open");
  const Endpoint range = emit.Op(
      "Range", {emit.Number(0, DType::kInt32), SizeOf(emit, like, axis), emit.Number(1, DType::kInt32)});
  return {Broadcast(emit, Value::Of(emit.Cast(range, site.type().dtype), {like.sizes[axis]}), {axis},
                    like.sizes, like.shape)};
}

Values BroadcastInDim(Site& site) {
  return {Broadcast(site.emit, site.operand(0), site.Ints("broadcast_dimensions"), site.type().sizes,
                    GivenShape(site, 1))};
}

Values BroadcastInFront(Site& site) {
  Axes axes = AxesInOrder(site.operand(0).rank());
  for (int64_t& axis : axes) axis += std::ssize(site.Ints("broadcast_sizes"));
  return {Broadcast(site.emit, site.operand(0), axes, site.type().sizes)};
}

// One open size follows from the others, so the step need not compute the shape.
Values Reshape(Site& site) {
  const Value& x = site.operand(0);
  const Axes& sizes = site.type().sizes;
  if (x.sizes == sizes && !x.has_open_sizes()) return {x};
  const Node* const frame = site.emit.Match(x.data, "ExpandDims");
  if (frame != nullptr && frame->inputs[0].node->op == "TensorListGetItem" && !x.deferred_rank &&
      xla::Joined({1}, sizes) == x.sizes && std::ranges::count(sizes, -1) < 2 &&
      ScalarOf(frame->inputs[1]) == 0)
    return site.Results({frame->inputs[0]});
  if (x.rank() == 0 && sizes == Axes{1}) return site.Results({site.emit.Op("Pack", {x.data})});
  const int64_t open = std::ranges::count(sizes, -1);
  const bool is_known = open == 0 || (open == 1 && std::ranges::count(sizes, 0) == 0);
  return site.Results(
      {site.emit.Op("Reshape", {site.Whole(0), is_known ? site.emit.Ints(sizes) : IndexVector(site, 1)})});
}

// A shape is kept as a Pack of its sizes, from which each can be had again.
Values Concatenate(Site& site) {
  const Endpoints parts = Wholes(site.emit, site.operands);
  const Axes& sizes = site.type().sizes;
  const auto is_spelled = [](Endpoint part) { return IsOneOf(part.node->op, {"Pack", "Const"}); };
  if (sizes.size() != 1 || sizes[0] <= 0 || sizes[0] > kLongestShape ||
      !std::ranges::all_of(parts, is_spelled))
    return site.Results({site.emit.Concat(parts, site.Int("dimension"))});
  Endpoints elements;
  for (size_t part = 0; part < parts.size(); ++part) {
    for (int64_t index = 0; index < std::min(site.operand(part).sizes.at(0), kLongestShape); ++index)
      elements.push_back(site.emit.Element(parts[part], index));
  }
  return site.Results({site.emit.Op("Pack", elements)});
}

// limit - start, where the limit is often that start plus a size.
Endpoint Extent(Emitter& emit, Endpoint start, Endpoint limit, int64_t axis) {
  const Node* sum = emit.Match(limit, "AddV2");
  if (sum != nullptr && sum->inputs[0] == start) return emit.Element(sum->inputs[1], axis);
  const Endpoint first = emit.Element(start, axis);
  return ScalarOf(first) == 0 ? emit.Element(limit, axis)
                              : emit.Op("Sub", {emit.Element(limit, axis), first});
}

// One element of a vector of three that may have been clamped, as ops on scalars.
Endpoint ClampedElement(Emitter& emit, Endpoint vector, int64_t axis, int depth = 2) {
  for (const char* op : {"Minimum", "Maximum"}) {
    const Node* const bound = depth > 0 ? emit.Match(vector, op) : nullptr;
    if (bound == nullptr) continue;
    return emit.Op(op, {ClampedElement(emit, bound->inputs[0], axis, depth - 1),
                        ClampedElement(emit, bound->inputs[1], axis, depth - 1)});
  }
  // An operand of the clamp may be a scalar.
  if (vector.node->op != "Pack") vector = emit.Op("AddV2", {vector, emit.Ints({0, 0, 0}, DTypeOf(vector))});
  return emit.Element(vector, axis);
}

bool TakesFrame(const Site& site) {
  return site.type().dtype == DType::kFloat && site.type().sizes.size() == 3 && site.type().sizes[0] == 1;
}

// A scan reads its frames from a list, as TensorFlow's recurrent layers do, for fusion moves the products of
// those out of the loop. It gives nothing unless `frames` come from outside one.
Values FrameOf(Site& site, Endpoint frames, Endpoint index, Endpoint shape) {
  Emitter& emit = site.emit;
  const Endpoints list = emit.Hoisted("TensorListFromTensor", {frames, shape});
  if (list.empty()) return {};
  const Endpoint frame = emit.Op("TensorListGetItem", {list[0], emit.Cast(index, DType::kInt32), shape},
                                 {{"element_dtype", DType::kFloat}});
  return site.Results({emit.Op("ExpandDims", {frame, emit.Number(0, DType::kInt32)})});
}

Values Slice(Site& site, Endpoint start, Endpoint limit, Endpoint strides) {
  Emitter& emit = site.emit;
  const Axes& sizes = site.type().sizes;
  if (sizes.empty()) return {site.operand(0)};
  const Tensor* steps = ConstantValue(strides);
  if (steps == nullptr || steps->ToInts() != Axes(sizes.size(), 1))
    return site.Results({emit.Op("StridedSlice", {site.Whole(0), start, limit, strides})});
  Endpoints extents;
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis)
    extents.push_back(sizes[axis] >= 0 ? emit.Number(static_cast<double>(sizes[axis]), DTypeOf(start))
                                       : Extent(emit, start, limit, axis));
  if (TakesFrame(site) && ConstantValue(start) == nullptr) {
    const auto number = [&](double value) { return emit.Number(value, DTypeOf(start)); };
    const Endpoint corner =
        emit.Op("Pack", {number(0), ClampedElement(emit, start, 1), ClampedElement(emit, start, 2)});
    const Endpoint all = emit.Cast(SizeOf(emit, site.operand(0), 0), DTypeOf(start));
    const Endpoints frames =
        emit.Hoisted("Slice", {site.Whole(0), corner, emit.Op("Pack", {all, extents[1], extents[2]})});
    if (!frames.empty())
      return FrameOf(site, frames[0], ClampedElement(emit, start, 0),
                     emit.Cast(emit.Op("Pack", {extents[1], extents[2]}), DType::kInt32));
  }
  return site.Results({emit.Op("Slice", {site.Whole(0), start, emit.Op("Pack", extents)})});
}

// The scalar operands from `first` on, as a vector.
Endpoint Starts(const Site& site, size_t first) {
  Endpoints starts;
  for (size_t index = first; index < site.operands.size(); ++index)
    starts.push_back(AsIndices(site.emit, site.Whole(index)));
  return starts.empty() ? site.emit.Ints({}) : site.emit.Op("Pack", starts);
}

Values DynamicSlice(Site& site) {
  const Endpoint starts = Starts(site, 1);
  if (const Axes& from = site.operand(0).sizes;
      TakesFrame(site) && from.at(0) > 0 && Axes{1, from.at(1), from.at(2)} == site.type().sizes) {
    const Endpoint index = site.emit.With(
        "Maximum", site.emit.With("Minimum", site.emit.Element(starts, 0), static_cast<double>(from[0] - 1)),
        0);
    if (Values frame = FrameOf(site, site.Whole(0), index, site.emit.Ints({from[1], from[2]}));
        !frame.empty())
      return frame;
  }
  return site.Results(
      {site.emit.Op("XlaDynamicSlice",
                    {site.Whole(0), starts, site.emit.Ints(site.Ints("slice_sizes"), DTypeOf(starts))})});
}

Values DynamicUpdateSlice(Site& site) {
  Emitter& emit = site.emit;
  const Value& update = site.operand(1);
  bool is_row = update.deferred_rank && update.rank() > 0 && std::ssize(site.operands) == 2 + update.rank();
  for (size_t start = 3; start < site.operands.size(); ++start) is_row &= ScalarOf(site.Whole(start)) == 0;
  if (!is_row)
    return site.Results({emit.Op("XlaDynamicUpdateSlice", {site.Whole(0), site.Whole(1), Starts(site, 2)})});
  const Endpoint shape = update.has_open_sizes() ? update.shape : emit.Ints(update.sizes);
  return site.Results(
      {emit.Op("_RunnelSetRow", {site.Whole(0), update.data, shape, AsIndices(emit, site.Whole(2))})});
}

Values Pad(Site& site) {
  Emitter& emit = site.emit;
  const Axes low = site.Ints("edge_padding_low");
  const Axes high = site.Ints("edge_padding_high");
  const Axes interior = site.Ints("interior_padding");
  const auto is_negative = [](int64_t margin) { return margin < 0; };
  if (interior != Axes(low.size()) || std::ranges::any_of(xla::Joined(low, high), is_negative))
    return site.Results({emit.Op(
        "XlaPad", {site.Whole(0), site.Whole(1), emit.Ints(low), emit.Ints(high), emit.Ints(interior)})});
  Axes pairs;
  for (size_t axis = 0; axis < low.size(); ++axis) pairs.insert(pairs.end(), {low[axis], high.at(axis)});
  return site.Results({Padded(emit, site.Whole(0), pairs, site.Whole(1))});
}

// A gather's and a scatter's attributes have other names for the same things.
Attrs WindowAttrs(const Site& site, const std::array<const char*, 5>& names) {
  using enum XlaDimensions::Gather;
  constexpr std::array kFields = {kWindowAxes, kCollapsedAxes, kIndexedAxes, kOperandBatchAxes,
                                  kIndexBatchAxes};
  XlaDimensions numbers;
  for (size_t index = 0; index < names.size(); ++index) {
    if (const std::optional<Attribute> axes = site.op.Find(names[index]))
      numbers.Set(kFields[index], axes->Ints());
  }
  numbers.Set(kIndexAxis, {site.Int("index_vector_dim")});
  return {{"dimension_numbers", numbers.Serialize()}, {"indices_are_sorted", false}};
}

Values Gather(Site& site) {
  const Endpoint indices = AsIndices(site.emit, site.Whole(1));
  const Endpoint sizes =
      site.operands.size() > 2 ? IndexVector(site, 2) : site.emit.Ints(site.Ints("slice_sizes"));
  const Attrs attrs = WindowAttrs(site, {"offset_dims", "collapsed_slice_dims", "start_index_map",
                                         "operand_batching_dims", "start_indices_batching_dims"});
  return site.Results(
      {site.emit.Op("XlaGather", {site.Whole(0), indices, site.emit.Cast(sizes, DTypeOf(indices))}, attrs)});
}

Values Scatter(Site& site) {
  const size_t count = site.types.size();
  Endpoints inputs = Wholes(site.emit, site.operands);
  inputs.at(count) = AsIndices(site.emit, inputs.at(count));
  for (size_t index = 0; index < count; ++index) {
    for (const size_t input : {index, count + 1 + index})
      inputs.at(input) = site.emit.Cast(inputs.at(input), site.types[index].dtype);
  }
  Attrs attrs =
      WindowAttrs(site, {"update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims",
                         "input_batching_dims", "scatter_indices_batching_dims"});
  attrs.Set("update_computation", site.importer.ElementFunction(site.frame, site.op.regions.at(0)));
  return site.Results(site.emit.Ops(count == 1 ? "XlaScatter" : "_RunnelVariadicScatter", inputs, attrs));
}

Values IndexSelect(Site& site) {
  const Endpoint axis = site.emit.Number(static_cast<double>(site.Int("dim")), DType::kInt32);
  return site.Results({site.emit.Op("GatherV2", {site.Whole(0), AsIndices(site.emit, site.Whole(1)), axis},
                                    {{"batch_dims", site.Int("batch_dims")}})});
}

}  // namespace

void AddMovementRules(Rules& rules) {
  const auto add = [&](std::initializer_list<const char*> names, Values (*import)(Site&)) {
    for (const char* name : names) rules[name] = {import};
  };
  rules["constant"] = {Constant, true};
  add({"iota", "dynamic_iota"}, Iota);
  add({"broadcast_in_dim", "dynamic_broadcast_in_dim"}, BroadcastInDim);
  add({"broadcast"}, BroadcastInFront);
  add({"reshape", "dynamic_reshape"}, Reshape);
  add({"concatenate"}, Concatenate);
  add({"transpose"},
      [](Site& site) -> Values { return {Permuted(site.emit, site.operand(0), site.Ints("permutation"))}; });
  add({"reverse"}, [](Site& site) {
    return site.Results(
        {site.emit.Op("ReverseV2", {site.Whole(0), site.emit.Ints(site.Ints("dimensions"))})});
  });
  add({"slice"}, [](Site& site) {
    const auto list = [&](const char* name) { return site.emit.Ints(site.Ints(name)); };
    return Slice(site, list("start_indices"), list("limit_indices"), list("strides"));
  });
  add({"real_dynamic_slice"}, [](Site& site) {
    return Slice(site, IndexVector(site, 1), IndexVector(site, 2), IndexVector(site, 3));
  });
  add({"dynamic_slice"}, DynamicSlice);
  add({"dynamic_update_slice"}, DynamicUpdateSlice);
  add({"pad"}, Pad);
  add({"dynamic_pad"}, [](Site& site) {
    return site.Results({site.emit.Op("XlaPad", {site.Whole(0), site.Whole(1), IndexVector(site, 2),
                                                 IndexVector(site, 3), IndexVector(site, 4)})});
  });
  add({"gather", "dynamic_gather"}, Gather);
  add({"scatter"}, Scatter);
  add({"torch_index_select"}, IndexSelect);
  add({"get_dimension_size"},
      [](Site& site) { return site.Results({SizeOf(site.emit, site.operand(0), site.Int("dimension"))}); });
  add({"set_dimension_size"}, [](Site& site) {
    const Endpoint axis = site.emit.Number(static_cast<double>(site.Int("dimension")), DType::kInt32);
    return site.Results({site.emit.Op("XlaSetDynamicDimensionSize", {site.Whole(0), axis, site.Whole(1)})});
  });
}

}  // namespace runnel::stablehlo
