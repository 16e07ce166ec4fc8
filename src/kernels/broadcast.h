#pragma once

#include <optional>

#include "kernels/elementwise.h"
#include "kernels/loop_nest.h"
#include "tensor/tensor.h"

namespace runnel {

// The shape of an elementwise result, by NumPy's rules. The second form throws INVALID_ARGUMENT.
std::optional<Shape> TryBroadcastShapes(const Shape& a, const Shape& b);
Shape BroadcastShapes(const Shape& a, const Shape& b);

// The strides with which an array of shape `from` is read along the axes of `to`, which it broadcasts to.
Dims BroadcastStrides(const Shape& from, const Shape& to);

// What a loop takes for one element, roughly. It decides when threads are worth waking.
inline constexpr double kVectorElementNs = 0.15;
inline constexpr double kPlainElementNs = 1;

// These run a loop over whole tensors. `out` has the broadcast shape, and may share an operand's buffer.
void ApplyUnary(UnaryLoop loop, double ns_per_element, const Tensor& x, Tensor& out);
void ApplyBinary(BinaryLoop loop, double ns_per_element, const Tensor& a, const Tensor& b, Tensor& out);
// out = condition ? a : b, for every dtype.
void ApplySelect(const Tensor& condition, const Tensor& a, const Tensor& b, Tensor& out);

}  // namespace runnel
