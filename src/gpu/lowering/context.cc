#include "gpu/lowering/context.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <numeric>

#include "compute/broadcast.h"

namespace runnel::cuda {
namespace {

// Far beyond any card, and far from where counting bytes would overflow.
constexpr int64_t kMostElements = int64_t{1} << 40;

}  // namespace

std::optional<Type> TypeFor(DType dtype) {
  static const std::map<DType, Type> types{{DType::kFloat, Type::kFloat}, {DType::kHalf, Type::kHalf},
                                           {DType::kInt32, Type::kInt32}, {DType::kInt64, Type::kInt64},
                                           {DType::kUInt8, Type::kUInt8}, {DType::kBool, Type::kBool}};
  const auto found = types.find(dtype);
  return found != types.end() ? std::optional(found->second) : std::nullopt;
}

Dims AxesUpTo(int rank) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape Draft::ShapeOf(Endpoint value) const {
  const PartialShape& shape = shapes.Of(value).shape;
  if (!shape.IsFullyKnown()) throw Unimplemented("the shape that ", *value.node, " gives is not known");
  Shape known = shape.ToShape();
  if (known.elements() == 0 || known.elements() > kMostElements)
    throw Unimplemented("the GPU takes no tensor of the shape ", known);
  return known;
}

View Draft::Find(Endpoint value) {
  const std::pair key(value.node->id, value.port);
  if (const auto found = views.find(key); found != views.end()) return found->second;
  const Dims sizes = SizesOf(ShapeOf(value));
  if (const Tensor* constant = ConstantValue(value)) {
    const auto kept = std::make_shared<const Tensor>(*constant);
    return views[key] = lowered.net.AddBuffer(TypeFor(kept->dtype()).value(), sizes, {kept, kept->raw()});
  }
  if (value.node->op != "_Arg")
    throw Unimplemented("the GPU does not compute output ", value.port, " of ", *value.node);
  const View view = lowered.net.AddBuffer(TypeFor(value.node->attrs.Type("T")).value(), sizes);
  lowered.net.inputs.push_back(view.buffer);
  lowered.inputs.push_back(static_cast<int>(value.node->attrs.Int("index")));
  return views[key] = view;
}

const Tensor& Lowering::Known(int index) const {
  const Tensor* value = ConstantValue(node.inputs.at(index));
  if (value == nullptr) throw Unimplemented("the value of its input ", index, " is not known");
  return *value;
}

int Lowering::Axis(int index, int rank) const {
  Require(Known(index).rank() == 0, "its axis must be a scalar");
  return NormalizeAxis(Known(index).ToInt(), rank);
}

View Lowering::New(const Dims& sizes, const Dims& order) const {
  const View view = net.AddBuffer(OutType(), sizes);
  return order.empty() ? view : View::Dense(view.buffer, view.Permuted(order).sizes).Permuted(Inverse(order));
}

View Lowering::Dense(const View& view) const {
  if (IsAlignedAndDense(view)) return View::Dense(view.buffer, view.sizes, view.offset);
  View dense = net.AddBuffer(net.TypeOf(view), view.sizes);
  Copy(view, dense);
  return dense;
}

View Lowering::Reshape(const View& view, const Dims& sizes) const {
  Require(ProductOf(sizes) == view.elements(), "cannot reshape ", view.sizes, " to ", sizes);
  const std::optional<View> reshaped = view.Reshaped(sizes);
  return reshaped ? *reshaped : *Dense(view).Reshaped(sizes);
}

View Lowering::Broadcast(const View& view, const Dims& sizes) const {
  Require(BroadcastShapes(Shape(view.sizes), Shape(sizes)) == Shape(sizes), "cannot broadcast ", view.sizes,
          " to ", sizes);
  return view.Broadcast(sizes);
}

// A lone number goes into the kernel's text, where the compiler and the fusions can see it.
int Lowering::Operand(MapBuilder& map, const View& view) const {
  const Buffer& buffer = net.buffers[view.buffer];
  const void* number = buffer.elements == 1 ? buffer.constant.get() : nullptr;
  if (number != nullptr && buffer.type == Type::kFloat)
    return map.Number(buffer.type, *static_cast<const float*>(number));
  if (number != nullptr && buffer.type == Type::kInt32)
    return map.Number(buffer.type, *static_cast<const int32_t*>(number));
  return map.Load(view);
}

void Lowering::Pointwise(const std::vector<View>& operands, const Formula& formula) const {
  Shape shape;
  for (const View& operand : operands) shape = BroadcastShapes(shape, Shape(operand.sizes));
  const Dims sizes = SizesOf(shape);
  const Dims order = std::ranges::max(operands, {}, &View::elements).Broadcast(sizes).MemoryOrder();
  const View out = New(sizes, order);
  MapBuilder map(net, out.Permuted(order).sizes);
  std::vector<int> values;
  values.reserve(operands.size());
  for (const View& operand : operands)
    values.push_back(Operand(map, operand.Broadcast(sizes).Permuted(order)));
  const int result = formula(map, values);
  map.Store(out.Permuted(order), result);
  Add(map.Finish());
  Set(out);
}

void Lowering::Pointwise(const Formula& formula) const {
  std::vector<View> operands(InputCount());
  for (int index = 0; index < InputCount(); ++index) operands[index] = In(index);
  Pointwise(operands, formula);
}

void Lowering::Set(const View& view, int port) const {
  Require(view.sizes == OutSizes(port), "it should give the shape ", OutSizes(port), ", not ", view.sizes);
  draft_.views[{node.id, port}] = view;
}

void LoweringRules::Add(std::string_view ops, const LoweringRule& rule) {
  for (const absl::string_view op : absl::StrSplit(ToAbsl(ops), ' ')) rules_[ToStd(op)] = rule;
}

const LoweringRule* LoweringRules::Find(std::string_view op) const {
  const auto found = rules_.find(op);
  return found != rules_.end() ? &found->second : nullptr;
}

}  // namespace runnel::cuda
