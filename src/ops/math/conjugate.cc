#include "ops/math/conjugate.h"

#include "tensor/complex.h"
#include "tensor/dispatch.h"

namespace runnel {

Tensor Conjugated(Tensor x) {
  if (x.dtype() != DType::kComplex64 && x.dtype() != DType::kComplex128) return x;
  if (!x.IsExclusive()) x = x.Clone();
  Dispatch<ComplexTypes>(x.dtype(), [&]<class T>() {
    for (T& value : x.mutable_span<T>()) value = std::conj(value);
  });
  return x;
}

}  // namespace runnel
