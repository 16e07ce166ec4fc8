#include <algorithm>

#include "graph/shapes/rule.h"
#include "ops/shapes/rules.h"

namespace runnel::shapes {

void Constant(ShapeContext& c) {
  constexpr int64_t kMostKnownElements = 64;
  const Tensor& value = c.attrs().TensorValue("value");
  c.outputs[0].shape = PartialShape(value.shape());
  if ((value.dtype() != DType::kInt16 && value.dtype() != DType::kInt32 && value.dtype() != DType::kInt64) ||
      value.elements() > kMostKnownElements)
    return;
  const Sizes elements = value.ToInts();
  if (std::ranges::none_of(elements, IsSymbol))
    c.outputs[0].elements.emplace(elements.begin(), elements.end());
}

void Handles(ShapeContext& c) {
  for (size_t index = 0; index < c.outputs.size(); ++index) {
    const PartialShape& shape =
        c.attrs().Has("shape") ? c.attrs().ShapeValue("shape") : c.attrs().Shapes("shapes").at(index);
    c.outputs[index] = {PartialShape(Sizes()), std::nullopt, Declared(shape)};
  }
}

void EnsureShape(ShapeContext& c) {
  c.outputs[0] = c.input(0);
  PartialShape& shape = c.outputs[0].shape;
  const PartialShape merged = Declared(shape).MergedWith(Declared(c.attrs().ShapeValue("shape")));
  if (!shape.known_rank) shape = merged;
  for (size_t axis = 0; axis < shape.dims.size(); ++axis) {
    if (merged.dims[axis] >= 0) shape.dims[axis] = merged.dims[axis];
  }
}

void ListItems(ShapeContext& c) {
  // TensorListPopBack also gives the rest of the list.
  if (c.outputs.size() > 1) c.Set(0, {});
  // A scalar element_shape says nothing.
  if (c.Dims(-1).empty()) return;
  const int64_t stacked = c.attrs().Has("num_elements") ? c.attrs().Int("num_elements") : kUnknown;
  const bool is_one = c.node.op == "TensorListGetItem" || c.node.op == "TensorListPopBack";
  c.Set(std::ssize(c.outputs) - 1, (is_one ? Sizes() : Sizes{std::max(stacked, kUnknown)}) + c.Spelled(-1));
}

}  // namespace runnel::shapes
