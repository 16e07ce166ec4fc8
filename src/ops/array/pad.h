#pragma once

#include "kernels/loop_nest.h"
#include "tensor/tensor.h"

namespace runnel {

// How many elements lie before and after an array, along each axis.
struct Margins {
  // Margins of zero.
  explicit Margins(int rank) : before(rank), after(rank) {}
  // From a matrix of `rank` pairs that are not negative, or INVALID_ARGUMENT.
  Margins(const Tensor& pairs, int rank);

  // Both throw INVALID_ARGUMENT if no such shape exists.
  Shape Around(const Shape& inner) const;
  Shape Within(const Shape& outer) const;

  Dims before;
  Dims after;
};

// `x` with margins of the scalar `value`.
Tensor Padded(const Tensor& x, const Margins& margins, const Tensor& value);
// `x` with margins that reflect it, but for the `skipped` elements at its edge.
Tensor Mirrored(const Tensor& x, const Margins& margins, int64_t skipped);

}  // namespace runnel
