#include "ops/math/divide_rows.h"

#include "kernels/elementwise.h"
#include "tensor/complex.h"

namespace runnel {

void DivideRows(Tensor& x, std::span<const double> divisors) {
  if (x.elements() == 0) return;
  const int64_t length = x.elements() / static_cast<int64_t>(divisors.size());
  const BinaryLoop vector = FindVectorLoop(VectorBinary::kDiv, x.dtype());
  Dispatch<Join<Join<NativeFloatTypes, IntegerTypes>, ComplexTypes>>(x.dtype(), [&]<class T>() {
    T* row = x.mutable_data<T>();
    for (const double divisor : divisors) {
      const std::span<T> values(std::exchange(row, row + length), length);
      if constexpr (std::is_integral_v<T>) {
        if (divisor == 0) continue;
        for (T& value : values) value = static_cast<T>(value / static_cast<int64_t>(divisor));
      } else if (const auto by = static_cast<decltype(std::abs(T()))>(divisor); vector != nullptr) {
        vector(values.data(), &by, values.data(), length, Repeat::kRight);
      } else {
        for (T& value : values) value /= by;
      }
    }
  });
}

}  // namespace runnel
