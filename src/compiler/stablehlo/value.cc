#include "compiler/stablehlo/value.h"

#include <algorithm>
#include <cmath>

#include "compiler/stablehlo/idioms.h"
#include "kernels/cast.h"
#include "tensor/narrow.h"

namespace runnel::stablehlo {
namespace {

DType WideDType(DType dtype, const Quantization* quantization) {
  if (quantization != nullptr) return quantization->real_dtype;
  if (IsFloat8(dtype)) return DType::kFloat;
  return dtype == DType::kInt4 ? DType::kInt8 : dtype == DType::kUInt4 ? DType::kUInt8 : dtype;
}

// The scales or the zero points, shaped to broadcast over `value`, which it may make whole.
template <class T>
Endpoint Parameter(Emitter& emit, Value& value, const Quantization& how, const std::vector<T>& numbers) {
  Shape shape;
  if (how.axis) {
    value = Value::Of(Whole(emit, value), value.sizes);
    shape = Shape(Axes(value.rank() - NormalizeAxis(*how.axis, static_cast<int>(value.rank())), 1));
    shape.Set(0, std::ssize(numbers));
  }
  return emit.Constant(CastTo(how.real_dtype, Tensor::Of(shape, numbers)));
}

}  // namespace

bool Value::has_open_sizes() const { return std::ranges::count(sizes, -1) > 0; }

Endpoint Whole(Emitter& emit, const Value& value) {
  if (value.data.node == nullptr)
    throw Unimplemented("a tuple can only be taken apart; export with a newer JAX");
  if (!value.deferred_rank) return value.data;
  const Endpoint shape = value.has_open_sizes() ? value.shape : emit.Ints(value.sizes);
  return value.deferred_rank == 0 ? emit.Op("Fill", {shape, value.data})
                                  : emit.Op("BroadcastTo", {value.data, shape});
}

Endpoints Wholes(Emitter& emit, const Values& values) {
  Endpoints wholes;
  for (const Value& value : values) wholes.push_back(Whole(emit, value));
  return wholes;
}

Endpoint SizeOf(Emitter& emit, const Value& value, int64_t axis) {
  if (value.sizes.at(axis) >= 0) return emit.Element(emit.Ints({value.sizes[axis]}), 0);
  return emit.Cast(emit.Element(value.deferred_rank ? value.shape : emit.Op("Shape", {value.data}), axis),
                   DType::kInt32);
}

Endpoint AsIndices(Emitter& emit, Endpoint indices) {
  const DType dtype = DTypeOf(indices);
  if (dtype == DType::kUInt64) indices = emit.With("Minimum", indices, 0x1p62);
  return emit.Cast(indices, dtype == DType::kInt32 || PlainSize(dtype) < 4 ? DType::kInt32 : DType::kInt64);
}

Value Permuted(Emitter& emit, const Value& value, const Axes& order) {
  Require(xla::OtherAxes(value.rank(), order).empty(), "the order ", order, " does not fit a tensor of rank ",
          value.rank());
  if (std::ranges::is_sorted(order)) return value;
  return Value::Of(emit.Op("Transpose", {Whole(emit, value), emit.Ints(order)}),
                   xla::Picked(value.sizes, order));
}

Endpoint Expanded(Emitter& emit, Endpoint x, const Axes& new_axes) {
  if (new_axes.empty()) return x;
  if (const std::optional<Endpoint> kept = KeepingReducedAxes(emit, x, new_axes)) return *kept;
  for (const int64_t axis : new_axes)
    x = emit.Op("ExpandDims", {x, emit.Number(static_cast<double>(axis), DType::kInt32)});
  return x;
}

Endpoint Squeezed(Emitter& emit, Endpoint x, const Axes& axes) {
  return axes.empty() ? x : emit.Op("Squeeze", {x}, {{"squeeze_dims", AttrList{.ints = axes}}});
}

Endpoint Pairs(Emitter& emit, const Axes& margins) {
  return emit.Constant(ConstantValue(emit.Ints(margins))->Reshaped({std::ssize(margins) / 2, 2}));
}

Endpoint Padded(Emitter& emit, Endpoint x, const Axes& margins, Endpoint value) {
  if (margins == Axes(margins.size())) return x;
  const bool is_zero = ScalarOf(value) == 0 && !std::signbit(ScalarOf(value).value_or(0));
  return is_zero ? emit.Op("Pad", {x, Pairs(emit, margins)})
                 : emit.Op("PadV2", {x, Pairs(emit, margins), value});
}

Value Broadcast(Emitter& emit, Value value, Axes axes, const Axes& sizes, Endpoint shape) {
  Require(std::ssize(axes) == value.rank(), "the axes ", axes, " do not fit a tensor of rank ", value.rank());
  Axes new_axes = xla::OtherAxes(std::ssize(sizes), axes);
  if (!std::ranges::is_sorted(axes)) {
    Axes order = xla::OtherAxes(value.rank(), {});
    std::ranges::sort(order, {}, [&](int64_t axis) { return axes[axis]; });
    value = Permuted(emit, value, order);
    std::ranges::sort(axes);
  }
  if (value.sizes == sizes && !value.has_open_sizes()) return value;
  // Broadcasting supplies the axes before the first that is stored.
  const int64_t first =
      value.stored_rank() == 0 ? std::ssize(sizes) : axes[value.rank() - value.stored_rank()];
  std::erase_if(new_axes, [&](int64_t axis) { return axis < first; });
  for (int64_t& axis : new_axes) axis -= first;
  Value result = Value::Of(Expanded(emit, value.data, new_axes), sizes);
  result.deferred_rank = std::ssize(sizes) - first;
  result.shape = shape;
  Require(shape.node != nullptr || !result.has_open_sizes(),
          "nothing says what the open sizes of a broadcast are");
  return result;
}

Type WideType(const Type& type) {
  return {type.kind, WideDType(type.dtype, type.quantization ? &*type.quantization : nullptr), type.sizes};
}

Value Widened(Emitter& emit, Value value) {
  const Quantization* how = std::exchange(value.quantization, nullptr);
  const DType dtype = WideDType(value.dtype, how);
  if (dtype == value.dtype) return value;
  value.data = emit.Cast(value.data, dtype);
  value.dtype = dtype;
  if (how == nullptr) return value;
  const Endpoint zero = Parameter(emit, value, *how, how->zero_points);
  const Endpoint scale = Parameter(emit, value, *how, how->scales);
  value.data = emit.Op("Mul", {emit.Op("Sub", {value.data, zero}), scale});
  return value;
}

Value Narrowed(Emitter& emit, Value value, const Type& type) {
  if (type.quantization) {
    const Quantization& how = *type.quantization;
    const Endpoint zero = Parameter(emit, value, how, how.zero_points);
    const Endpoint scale = Parameter(emit, value, how, how.scales);
    Endpoint codes =
        emit.Cast(emit.Op("AddV2", {emit.Op("RealDiv", {value.data, scale}), zero}), DType::kDouble);
    codes = emit.With("Minimum", emit.With("Maximum", codes, static_cast<double>(how.lowest)),
                      static_cast<double>(how.highest));
    value.data = emit.Op("Rint", {codes});
  }
  if (type.quantization || IsNarrow(type.dtype)) {
    value.data = emit.Cast(value.data, type.dtype);
    value.dtype = type.dtype;
    value.quantization = type.quantization ? &*type.quantization : nullptr;
  }
  return value;
}

}  // namespace runnel::stablehlo
