#include <functional>

#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "kernels/copy.h"
#include "kernels/plain_loops.h"
#include "kernels/reduce.h"
#include "kernels/scatter.h"
#include "ops/array/writable.h"
#include "ops/math/conjugate.h"
#include "ops/shapes/rules.h"
#include "ops/sparse/coordinates.h"
#include "runtime/registry.h"
#include "tensor/complex.h"

namespace runnel {
namespace {

// The first three inputs of every op here.
struct SparseInput {
  explicit SparseInput(const KernelContext& c)
      : indices(c.input(0)), values(c.input(1)), shape(WithRank(c.input(2), 1, "the dense shape").ToShape()) {
    indices.CheckValues(values);
    offsets = indices.OffsetsIn(shape);
  }

  // Where each value lies in a dense tensor that broadcasts to this one's shape.
  Dims OffsetsIn(const Shape& smaller) const {
    const Dims strides = BroadcastStrides(smaller, shape);
    Dims result(indices.count);
    for (int64_t i = 0; i < indices.count; ++i) {
      for (int axis = 0; axis < shape.rank(); ++axis) result[i] += indices[i][axis] * strides[axis];
    }
    return result;
  }

  Coordinates indices;
  const Tensor& values;
  Shape shape;
  Dims offsets;
};

BinaryLoop FindAdd(DType dtype) { return FindReducer(Reduction::kSum, dtype).combine; }
BinaryLoop FindMultiply(DType dtype) { return FindReducer(Reduction::kProduct, dtype).combine; }
BinaryLoop FindDivide(DType dtype) {
  return Dispatch<FloatTypes>(dtype,
                              []<class T>() -> BinaryLoop { return &PlainBinaryLoop<T, std::divides<>>; });
}

class SparseTimesDense : public Kernel {
 public:
  explicit SparseTimesDense(const KernelSetup& setup)
      : adjoint_a_(setup.attrs.Bool("adjoint_a")),
        adjoint_b_(setup.attrs.Bool("adjoint_b")),
        add_(FindAdd(WidenedDType(setup.output_types[0].dtype))),
        multiply_(FindMultiply(WidenedDType(setup.output_types[0].dtype))) {}

  void Run(KernelContext& c) const override {
    const SparseInput a(c);
    Require(a.shape.rank() == 2, "a must be a matrix, but has shape ", a.shape);
    const Tensor values = WidenFloat16(adjoint_a_ ? Conjugated(a.values) : a.values);
    Tensor b = WidenFloat16(WithRank(c.input(3), 2, "b"));
    if (adjoint_b_) b = Conjugated(Transposed(b, Dims{1, 0}));
    const int outer = adjoint_a_ ? 1 : 0;
    Require(a.shape[1 - outer] == b.dim(0), "cannot multiply ", a.shape, " by ", c.input(3).shape(),
            ": the inner dimensions differ; check adjoint_a and adjoint_b");

    const int64_t length = b.dim(1);
    Tensor product = Tensor::Zeros(b.dtype(), {a.shape[outer], length});
    Tensor term(b.dtype(), {product.elements() == 0 ? 0 : length});
    const size_t size = PlainSize(b.dtype());
    for (int64_t i = 0; i < a.indices.count && length > 0; ++i) {
      const char* source = static_cast<const char*>(b.raw()) + a.indices[i][1 - outer] * length * size;
      char* row = static_cast<char*>(product.mutable_raw()) + a.indices[i][outer] * length * size;
      multiply_(static_cast<const char*>(values.raw()) + i * size, source, term.mutable_raw(), length,
                Repeat::kLeft);
      add_(row, term.raw(), row, length, Repeat::kNeither);
    }
    c.SetOutput(0, CastTo(c.output_dtype(0), product));
  }

 private:
  bool adjoint_a_;
  bool adjoint_b_;
  BinaryLoop add_;
  BinaryLoop multiply_;
};

void SparsePlusDense(KernelContext& c) {
  const SparseInput a =
      InContext([&] { return SparseInput(c); }, "the sparse operand has an invalid index or size");
  Require(a.shape == c.input(3).shape(), "both operands must have the same shape, but they are ", a.shape,
          " and ", c.input(3).shape());
  ScatterRows(FindAdd(a.values.dtype()), a.values, {}, a.offsets, 1, WritableCopy(c, 0, 3));
}

// The result has the sparse operand's indices, so only its values are returned.
template <BinaryLoop (*kFindLoop)(DType)>
void CombineWithDense(KernelContext& c) {
  const SparseInput sparse(c);
  const Tensor& dense = c.input(3);
  Require(TryBroadcastShapes(dense.shape(), sparse.shape) == sparse.shape,
          "it broadcasts dense to sparse only; got incompatible shapes: ", sparse.shape, " vs. ",
          dense.shape());
  Tensor& out = c.Allocate(0, sparse.values.shape());
  GatherRows(dense, 1, dense.elements(), 1, sparse.OffsetsIn(dense.shape()), out);
  ApplyBinary(kFindLoop(out.dtype()), kPlainElementNs, sparse.values, out, out);
}

class SparseReduceSum : public Kernel {
 public:
  explicit SparseReduceSum(const KernelSetup& setup) : keep_dims_(setup.attrs.Bool("keep_dims")) {}

  void Run(KernelContext& c) const override {
    const SparseInput x(c);
    Shape kept = x.shape;
    std::vector<bool> is_reduced(kept.rank());
    for (const int64_t given : ReadIndices(c.input(3))) {
      const int axis = ReducedAxis(given, kept.rank());
      is_reduced[axis] = true;
      kept.Set(axis, 1);
    }
    Shape shape;
    for (int axis = 0; axis < kept.rank(); ++axis) {
      if (keep_dims_ || !is_reduced[axis]) shape.Append(kept[axis]);
    }
    // One running sum of floats would lose digits.
    const DType dtype = WidenedDType(x.values.dtype());
    const Tensor values = CastTo(dtype == DType::kFloat       ? DType::kDouble
                                 : dtype == DType::kComplex64 ? DType::kComplex128
                                                              : dtype,
                                 x.values);
    Tensor sums = Tensor::Zeros(values.dtype(), shape);
    ScatterRows(FindAdd(values.dtype()), values, {}, x.OffsetsIn(kept), 1, sums);
    c.SetOutput(0, CastTo(c.output_dtype(0), sums));
  }

 private:
  bool keep_dims_;
};

}  // namespace

#define RUNNEL_WITH_DENSE(kind) \
  "SparseDenseCwise" kind       \
  "(sp_indices: int64, sp_values: T, sp_shape: int64, dense: T) -> (output: T) where T: type => {b}"

void AddSparseArithmeticOps(OpRegistry& ops) {
  ops.Add<SparseTimesDense>(
      "SparseTensorDenseMatMul(a_indices: Tindices, a_values: T, a_shape: int64, b: T) -> (product: T) "
      "where T: type, Tindices: type = int64, adjoint_a: bool = false, adjoint_b: bool = false",
      shapes::SparseMatMul);
  ops.Add(
      "SparseTensorDenseAdd(a_indices: Tindices, a_values: T, a_shape: Tindices, b: T) -> (output: T) "
      "where T: type, Tindices: type => {d}",
      SparsePlusDense);
  ops.Add(RUNNEL_WITH_DENSE("Add"), CombineWithDense<FindAdd>);
  ops.Add(RUNNEL_WITH_DENSE("Mul"), CombineWithDense<FindMultiply>);
  ops.Add(RUNNEL_WITH_DENSE("Div"), CombineWithDense<FindDivide>);
  ops.Add<SparseReduceSum>(
      "SparseReduceSum(input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32) "
      "-> (output: T) where keep_dims: bool = false, T: type => {...}");
}

}  // namespace runnel
