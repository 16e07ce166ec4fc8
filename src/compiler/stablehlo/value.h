#pragma once

#include <optional>
#include <vector>

#include "base/error.h"
#include "compiler/emitter.h"
#include "formats/stablehlo/module.h"
#include "ops/xla/axes.h"

namespace runnel::stablehlo {

using xla::Axes;

// A StableHLO value in the graph being written. StableHLO spells out every broadcast, and TensorFlow's
// elementwise ops need none, so a broadcast is put off until an op needs the whole tensor.
struct Value {
  static Value Of(Endpoint data, Axes sizes) { return {data, DTypeOf(data), std::move(sizes)}; }

  int64_t rank() const { return std::ssize(sizes); }
  int64_t stored_rank() const { return deferred_rank.value_or(rank()); }
  bool has_open_sizes() const;

  Endpoint data;
  DType dtype = DType::kInvalid;
  // An open size is -1.
  Axes sizes;
  // The rank of `data` while it is still to be broadcast, and the shape for that if `sizes` has open ones.
  std::optional<int64_t> deferred_rank;
  Endpoint shape;
  const Quantization* quantization = nullptr;
  // Of a tuple, which has no data.
  std::shared_ptr<const std::vector<Value>> items;
  int nesting = 0;
};

using Values = std::vector<Value>;

// The value with its broadcast carried out.
Endpoint Whole(Emitter& emit, const Value& value);
Endpoints Wholes(Emitter& emit, const Values& values);
// As an int32 scalar.
Endpoint SizeOf(Emitter& emit, const Value& value, int64_t axis);
// Of any integer dtype, as int32 or int64.
Endpoint AsIndices(Emitter& emit, Endpoint indices);

Value Permuted(Emitter& emit, const Value& value, const Axes& order);
// With axes of size 1 at these positions of the result.
Endpoint Expanded(Emitter& emit, Endpoint x, const Axes& new_axes);
Endpoint Squeezed(Emitter& emit, Endpoint x, const Axes& axes);
// A list of (before, after) margins as a matrix, and `x` with such margins, which are not negative.
Endpoint Pairs(Emitter& emit, const Axes& margins);
Endpoint Padded(Emitter& emit, Endpoint x, const Axes& margins, Endpoint value);
// Axis i of `value` becomes axis axes[i] of the result.
Value Broadcast(Emitter& emit, Value value, Axes axes, const Axes& sizes, Endpoint shape = {});

constexpr bool IsComplex(DType dtype) { return dtype == DType::kComplex64 || dtype == DType::kComplex128; }
constexpr DType PartType(DType dtype) {
  return dtype == DType::kComplex64 ? DType::kFloat : dtype == DType::kComplex128 ? DType::kDouble : dtype;
}

// Kernels compute in neither the narrow dtypes nor the quantised ones. These go to a type that they do, and
// back. Any other type stays as it is.
Type WideType(const Type& type);
Value Widened(Emitter& emit, Value value);
Value Narrowed(Emitter& emit, Value value, const Type& type);

}  // namespace runnel::stablehlo
