#include "ops/nn/cell_matrices.h"

#include "kernels/cast.h"
#include "kernels/copy.h"
#include "kernels/dnn/matmul.h"
#include "tensor/dispatch.h"

namespace runnel {

Tensor CellInput(const KernelContext& c, int index, std::string_view name, const Shape& shape) {
  const Tensor& input = c.input(index);
  if (WidenedDType(input.dtype()) != DType::kFloat) ThrowUnsupportedDType(input.dtype());
  Require(input.shape() == shape, name, " must have shape ", shape, ", but it is ", input);
  return WidenFloat16(input);
}

Tensor Product(const Tensor& a, const Tensor& b, Flip flip) {
  const bool flips_a = flip == Flip::kLeft;
  const bool flips_b = flip == Flip::kRight;
  const int64_t m = a.dim(flips_a ? 1 : 0);
  const int64_t k = a.dim(flips_a ? 0 : 1);
  const int64_t n = b.dim(flips_b ? 0 : 1);
  if (m == 0 || k == 0 || n == 0) return Tensor::Zeros(DType::kFloat, {m, n});
  Tensor product(DType::kFloat, {m, n});
  MatMul().Run({m, k, n, MatrixStrides::Dense(m, k, flips_a), MatrixStrides::Dense(k, n, flips_b), n}, a, b,
               {}, product);
  return product;
}

Tensor JoinColumns(const Tensor& left, const Tensor& right) {
  Tensor joined(left.dtype(), {left.dim(0), left.dim(1) + right.dim(1)});
  CopyRows(left.dim(0), left.dim(1), left, 0, left.dim(1), joined, 0, joined.dim(1));
  CopyRows(left.dim(0), right.dim(1), right, 0, right.dim(1), joined, left.dim(1), joined.dim(1));
  return joined;
}

Tensor Columns(const Tensor& matrix, int64_t first, int64_t count) {
  return ReadStrided({matrix.dim(0), count}, matrix, {first, {matrix.dim(1), 1}});
}

}  // namespace runnel
