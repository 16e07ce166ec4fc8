#pragma once

#include "kernels/elementwise.h"
#include "tensor/tensor.h"

namespace runnel {

// Converts between bool and the numeric dtypes, and throws UNIMPLEMENTED for any other.
UnaryLoop FindCastLoop(DType from, DType to);

// `x` itself if it has that dtype already. It also takes and gives the narrow dtypes, which have no loops.
Tensor CastTo(DType dtype, const Tensor& x);

// Half and bfloat16 as float, in which long sums keep their accuracy; any other dtype as it is.
constexpr DType WidenedDType(DType dtype) {
  return dtype == DType::kHalf || dtype == DType::kBFloat16 ? DType::kFloat : dtype;
}
inline Tensor WidenFloat16(const Tensor& x) { return CastTo(WidenedDType(x.dtype()), x); }

}  // namespace runnel
