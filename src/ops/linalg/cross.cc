#include "kernels/cast.h"
#include "ops/arguments.h"
#include "runtime/registry.h"
#include "tensor/dispatch.h"

namespace runnel {
namespace {

// Integers wrap around alike in every width, so int64 serves them all.
void Cross(KernelContext& c) {
  const Shape& shape = WithRankAtLeast(c.input(0), 1, "a").shape();
  Require(shape == c.input(1).shape(), "Both inputs must be of same shape: ", shape, " vs. ",
          c.input(1).shape());
  if (shape.back() != 3)
    throw FailedPrecondition("Cross-products are only defined for 3-element vectors, not ", shape);
  const DType working = Dispatch<RealTypes>(
      c.output_dtype(0), []<class T>() { return std::is_integral_v<T> ? DType::kInt64 : DType::kDouble; });
  const Tensor left = CastTo(working, c.input(0));
  const Tensor right = CastTo(working, c.input(1));
  Tensor product(working, shape);
  Dispatch<Types<int64_t, double>>(working, [&]<class T>() {
    for (int64_t first = 0; first < shape.elements(); first += 3) {
      const T* a = left.data<T>() + first;
      const T* b = right.data<T>() + first;
      T* out = product.mutable_data<T>() + first;
      for (int i = 0; i < 3; ++i) out[i] = a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3];
    }
  });
  c.SetOutput(0, CastTo(c.output_dtype(0), product));
}

}  // namespace

void AddCrossProductOps(OpRegistry& ops) {
  ops.Add("Cross(a: T, b: T) -> (product: T) where T: type => {a}", Cross);
}

}  // namespace runnel
