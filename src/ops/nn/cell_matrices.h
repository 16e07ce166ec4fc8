#pragma once

#include "runtime/kernel.h"

namespace runnel {

// The steps on float matrices from which the recurrent cells and their gradients are built.

// An input of a half or float op, as float. Throws INVALID_ARGUMENT unless it has this shape.
Tensor CellInput(const KernelContext& c, int index, std::string_view name, const Shape& shape);

enum class Flip : uint8_t { kNeither, kLeft, kRight };
Tensor Product(const Tensor& a, const Tensor& b, Flip flip = Flip::kNeither);

Tensor JoinColumns(const Tensor& left, const Tensor& right);
Tensor Columns(const Tensor& matrix, int64_t first, int64_t count);

// Floats of this shape, with value(i) as element i.
template <class Value>
Tensor Tabulate(const Shape& shape, const Value& value) {
  Tensor result(DType::kFloat, shape);
  const std::span<float> out = result.mutable_span<float>();
  for (size_t i = 0; i < out.size(); ++i) out[i] = value(i);
  return result;
}

}  // namespace runnel
