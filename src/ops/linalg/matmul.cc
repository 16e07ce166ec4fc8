#include "kernels/dnn/matmul.h"

#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "kernels/dnn/byte_product.h"
#include "ops/linalg/fused_tail.h"
#include "ops/math/conjugate.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"
#include "tensor/complex.h"

namespace runnel {
namespace {

// What MatMul and BatchMatMul share: products over the last two axes.
class MatrixProduct : public Kernel {
 protected:
  MatrixProduct(const KernelSetup& setup, std::string_view flip_a, std::string_view flip_b)
      : flip_a_(setup.attrs.Bool(flip_a)),
        flip_b_(setup.attrs.Bool(flip_b)),
        tail_(setup),
        matmul_(FusedTail::Weights(setup)) {
    Dispatch<NumericTypes>(setup.output_types[0].dtype, []<class T>() {});
  }

  MatMulShape Matrices(const Tensor& a, const Tensor& b) const {
    MatMulShape s;
    s.m = a.dim(a.rank() - (flip_a_ ? 1 : 2));
    s.k = a.dim(a.rank() - (flip_a_ ? 2 : 1));
    s.n = b.dim(b.rank() - (flip_b_ ? 2 : 1));
    const int64_t b_rows = b.dim(b.rank() - (flip_b_ ? 1 : 2));
    Require(s.k == b_rows, "cannot multiply ", a.shape(), " by ", b.shape(), ": the inner sizes ", s.k,
            " and ", b_rows, " differ; check the shapes fed, and which operands are transposed");
    s.a = MatrixStrides::Dense(s.m, s.k, flip_a_);
    s.b = MatrixStrides::Dense(s.k, s.n, flip_b_);
    s.c_row_stride = s.n;
    return s;
  }

  void Multiply(KernelContext& c, const Tensor& a, const Tensor& b, const MatMulShape& s,
                const Shape& shape) const {
    tail_.Produce(c, shape, s.n,
                  [&](const Epilogue& epilogue, Tensor& result) { matmul_.Run(s, a, b, epilogue, result); });
  }

  const bool flip_a_;
  const bool flip_b_;

 private:
  FusedTail tail_;
  MatMul matmul_;
};

class MatMulKernel : public MatrixProduct {
 public:
  explicit MatMulKernel(const KernelSetup& setup) : MatrixProduct(setup, "transpose_a", "transpose_b") {}

  void Run(KernelContext& c) const override {
    const Tensor& a = c.input(0);
    const Tensor& b = c.input(1);
    Require(a.rank() == 2 && b.rank() == 2, "both inputs must be matrices, but they are ", a, " and ", b,
            "; reshape them, or use BatchMatMulV2");
    const MatMulShape s = Matrices(a, b);
    const DType dtype = c.output_dtype(0);
    if (a.dtype() == dtype && b.dtype() == dtype) return Multiply(c, a, b, s, {s.m, s.n});
    Multiply(c, CastTo(dtype, a), CastTo(dtype, b), s, {s.m, s.n});
  }
};

class BatchMatMulKernel : public MatrixProduct {
 public:
  explicit BatchMatMulKernel(const KernelSetup& setup)
      : MatrixProduct(setup, "adj_x", "adj_y"),
        broadcasts_(setup.op != "BatchMatMul"),
        bytes_(FusedTail::Weights(setup).is_constant) {}

  void Run(KernelContext& c) const override {
    if (IsInt8Layer(c)) return RunInt8Layer(c);
    const Tensor a = Operand(c, 0, flip_a_);
    const Tensor b = Operand(c, 1, flip_b_);
    const Shape a_batch = a.shape().Sub(0, a.rank() - 2);
    const Shape b_batch = b.shape().Sub(0, b.rank() - 2);
    std::optional<Shape> shape = TryBroadcastShapes(a_batch, b_batch);
    Require(broadcasts_ ? shape.has_value() : a_batch == b_batch, "cannot multiply ", a.shape(), " by ",
            b.shape(), ": the batch sizes ", broadcasts_ ? "do not broadcast" : "differ");
    MatMulShape s = Matrices(a, b);
    const Shape batch = *shape;
    shape->Append({s.m, s.n});
    if (shape->elements() != 0) {
      const Dims a_strides = BroadcastStrides(a_batch, batch);
      const Dims b_strides = BroadcastStrides(b_batch, batch);
      const Dims c_strides = RowMajorStrides(shape->dims());
      for (int axis = 0; axis < batch.rank(); ++axis) {
        s.batch.Nest(batch[axis],
                     {a_strides[axis] * s.m * s.k, b_strides[axis] * s.k * s.n, c_strides[axis]});
      }
      s.AbsorbBatch();
    }
    Multiply(c, a, b, s, *shape);
  }

 private:
  // As Keras's quantised models have them.
  bool IsInt8Layer(const KernelContext& c) const {
    const Tensor& a = c.input(0);
    const Tensor& b = c.input(1);
    return a.dtype() == DType::kInt8 && b.dtype() == DType::kInt8 && c.output_dtype(0) == DType::kInt32 &&
           !flip_a_ && !flip_b_ && a.rank() >= 2 && b.rank() == 2 && a.shape().back() == b.dim(0) &&
           a.elements() > 0 && b.elements() > 0;
  }

  void RunInt8Layer(KernelContext& c) const {
    const Tensor& a = c.input(0);
    const Tensor& b = c.input(1);
    std::optional<Tensor> sums = bytes_.Multiply({a}, {b});
    if (!sums) {
      // Up to this depth, a float holds every sum exactly.
      const DType wide = b.dim(0) <= 1024 ? DType::kFloat : DType::kDouble;
      MatMulShape s = Matrices(a, b);
      s.m = a.elements() / s.k;
      Tensor product(wide, {s.m, s.n});
      MatMul().Run(s, CastTo(wide, a), CastTo(wide, b), {}, product);
      sums = CastTo(DType::kInt32, CastTo(DType::kInt64, product));
    }
    Shape shape = a.shape();
    shape.Set(a.rank() - 1, b.dim(1));
    c.SetOutput(0, sums->Reshaped(shape));
  }

  static Tensor Operand(KernelContext& c, int index, bool adjoint) {
    const Tensor& x = c.input(index);
    Require(x.rank() >= 2, "input ", index, " must have at least 2 axes, but it is ", x);
    return CastTo(c.output_dtype(0), adjoint ? Conjugated(x) : x);
  }

  bool broadcasts_;
  ByteProduct bytes_;
};

}  // namespace

#define BATCH_MATMUL_ATTRS \
  "adj_x: bool = false, adj_y: bool = false, grad_x: bool = false, grad_y: bool = false"

void AddMatMulOps(OpRegistry& ops) {
  ops.Add<MatMulKernel>(
      "MatMul(a: T, b: T) -> (product: T) where transpose_a: bool = false, transpose_b: bool = false, "
      "T: type, grad_a: bool = false, grad_b: bool = false",
      shapes::MatMul);
  ops.Add<MatMulKernel>(
      "SparseMatMul(a: Ta, b: Tb) -> (product: float) where transpose_a: bool = false, "
      "transpose_b: bool = false, a_is_sparse: bool = false, b_is_sparse: bool = false, Ta: type = float, "
      "Tb: type = float",
      shapes::MatMul);
  ops.Add<MatMulKernel>(
      "_RunnelMatMul(a: T, b: T, addends: num_addends * T) -> (product: T) where T: type, "
      "transpose_a: bool, transpose_b: bool, " RUNNEL_FUSED_TAIL_ATTRS);
  ops.Add<BatchMatMulKernel>("BatchMatMul(x: T, y: T) -> (output: T) where T: type, " BATCH_MATMUL_ATTRS,
                             shapes::MatMul);
  ops.Add<BatchMatMulKernel>("BatchMatMulV2(x: T, y: T) -> (output: T) where T: type, " BATCH_MATMUL_ATTRS,
                             shapes::MatMul);
  ops.Add<BatchMatMulKernel>(
      "BatchMatMulV3(x: Ta, y: Tb) -> (output: Tout) where Ta: type, Tb: type, Tout: "
      "type, " BATCH_MATMUL_ATTRS,
      shapes::MatMul);
  ops.Add<BatchMatMulKernel>(
      "_RunnelBatchMatMulV2(x: T, y: T, addends: num_addends * T) -> (output: T) where T: type, "
      "adj_x: bool, adj_y: bool, " RUNNEL_FUSED_TAIL_ATTRS);
}

}  // namespace runnel
