// Factors, eigenvalues, determinants and functions of dense matrices.

#include <algorithm>

#include "kernels/cast.h"
#include "ops/linalg/matrix_batch.h"
#include "ops/shapes/rules.h"
#include "runtime/registry.h"
#include "tensor/complex.h"

namespace runnel {
namespace {

// A matrix that is not positive definite gives a lower triangle of NaN.
void Cholesky(KernelContext& c, const MatrixOptions& /*options*/) {
  const MatrixBatch batch(c, 1);
  const int64_t n = batch.SquareSize();
  batch.Produce({{n, n}}, [&](const Matrices& in) -> Matrices {
    Tensor factor = batch.algebra().Cholesky(in[0]);
    if (factor.has_value()) return {factor};
    factor = batch.Zeros({n, n});
    const Tensor row = batch.NotANumber({n});
    for (int64_t i = 0; i < n; ++i) CopyElements(row, 0, factor, i * n, i + 1);
    return {factor};
  });
}

void CholeskyGrad(KernelContext& c, const MatrixOptions& /*options*/) {
  const MatrixBatch batch(c, 2);
  if (batch.is_complex()) ThrowUnsupportedDType(c.input(0).dtype());
  const int64_t n = batch.SquareSize();
  Require(c.input(0).shape() == c.input(1).shape(), "Inputs (L and grad) must have the same shape, but are ",
          c.input(0), " and ", c.input(1));
  batch.Produce({{n, n}}, [](const Matrices& in) -> Matrices { return {CholeskyGradient(in[0], in[1])}; });
}

void Determinant(KernelContext& c, const MatrixOptions& /*options*/) {
  const MatrixBatch batch(c, 1);
  const int64_t n = batch.SquareSize();
  batch.Produce(std::vector<Shape>(c.num_outputs()), [&](const Matrices& in) -> Matrices {
    Matrices parts =
        n == 0 ? Matrices{batch.Identity(1), batch.Zeros({})} : batch.algebra().LogDeterminant(in[0]);
    if (c.num_outputs() == 2) return parts;
    const double size = std::exp(CastTo(DType::kDouble, parts[1]).scalar<double>());
    return {Tensor::Scalar(CastTo(DType::kComplex128, parts[0]).scalar<Complex128>() * size)};
  });
}

void Lu(KernelContext& c, const MatrixOptions& /*options*/) {
  const MatrixBatch batch(c, 1);
  const int64_t n = batch.SquareSize();
  batch.Produce({{n, n}, {n}}, [&](const Matrices& in) {
    Matrices factors = batch.algebra().Lu(in[0]);
    Require(!factors.empty(), "Input is not invertible.");
    return factors;
  });
}

void Qr(KernelContext& c, const MatrixOptions& options) {
  const MatrixBatch batch(c, 1);
  const int64_t m = batch.rows();
  const int64_t n = batch.columns();
  const int64_t inner = options.full_matrices ? m : std::min(m, n);
  batch.Produce({{m, inner}, {inner, n}}, [&](const Matrices& in) -> Matrices {
    if (n == 0) return {batch.Identity(m), in[0]};
    return batch.algebra().Qr(in[0], options.full_matrices);
  });
}

void Svd(KernelContext& c, const MatrixOptions& options) {
  const MatrixBatch batch(c, 1);
  const int64_t m = batch.rows();
  const int64_t n = batch.columns();
  const int64_t least = std::min(m, n);
  std::vector<Shape> shapes = {{least}};
  if (options.with_vectors) {
    for (const int64_t size : {m, n}) shapes.push_back({size, options.full_matrices ? size : least});
  }
  batch.Produce(shapes, [&](const Matrices& in) -> Matrices {
    if (least == 0) return {in[0], batch.Identity(m), batch.Identity(n)};
    Matrices parts = batch.algebra().Svd(in[0], options.with_vectors, options.full_matrices);
    while (parts.size() < shapes.size()) parts.push_back(batch.NotANumber(shapes[parts.size()]));
    return parts;
  });
}

template <bool kIsHermitian>
Matrices Eigenpairs(const MatrixBatch& batch, const Tensor& a, bool with_vectors) {
  Matrices parts = kIsHermitian ? batch.algebra().HermitianEigen(a, with_vectors)
                                : batch.algebra().GeneralEigen(a, with_vectors);
  Require(!parts.empty(), kIsHermitian ? "Self-adjoint eigen" : "Eigen",
          " decomposition was not successful; check that the input is finite");
  return parts;
}

template <bool kIsHermitian>
void Eigenvalues(KernelContext& c, const MatrixOptions& options) {
  const MatrixBatch batch(c, 1);
  if (!kIsHermitian) Dispatch<ComplexTypes>(c.output_dtype(0), []<class T>() {});
  const int64_t n = batch.SquareSize();
  std::vector<Shape> shapes = {{n}};
  if (options.with_vectors) shapes.push_back({n, n});
  batch.Produce(shapes, [&](const Matrices& in) {
    return Eigenpairs<kIsHermitian>(batch, in[0], options.with_vectors);
  });
}

// The first row holds the eigenvalues, and the others the matrix of eigenvectors.
void PackedEigenvalues(KernelContext& c, const MatrixOptions& /*options*/) {
  const MatrixBatch batch(c, 1);
  if (batch.is_complex()) ThrowUnsupportedDType(c.input(0).dtype());
  const int64_t n = batch.SquareSize();
  batch.Produce({{n + 1, n}}, [&](const Matrices& in) -> Matrices {
    const Matrices parts = Eigenpairs<true>(batch, in[0], true);
    Tensor packed = batch.Zeros({n + 1, n});
    CopyElements(parts[0], 0, packed, 0, n);
    CopyElements(parts[1], 0, packed, n, n * n);
    return {packed};
  });
}

bool IsRealButForRounding(const Tensor& matrix) {
  double real = 0;
  double imaginary = 0;
  for (const Complex128& value : matrix.span<Complex128>()) {
    real = std::max(real, std::abs(value.real()));
    imaginary = std::max(imaginary, std::abs(value.imag()));
  }
  // The root of an eigenvalue that is zero but for rounding is as large as the root of epsilon.
  return imaginary <= 1e-6 * real;
}

// A real matrix whose result is not real gives NaN.
template <Tensor (*kFunction)(const Tensor&)>
void MatrixFunction(KernelContext& c, const MatrixOptions& /*options*/) {
  const MatrixBatch batch(c, 1);
  const int64_t n = batch.SquareSize();
  batch.Produce({{n, n}}, [&](const Matrices& in) -> Matrices {
    const Tensor result = kFunction(CastTo(DType::kComplex128, in[0]));
    const bool exists = result.has_value() && (batch.is_complex() || IsRealButForRounding(result));
    return {exists ? result : batch.NotANumber({n, n})};
  });
}

}  // namespace

#define SAME_SHAPE "(input: T) -> (output: T) where T: type"
#define CHOLESKY_GRAD "CholeskyGrad(l: T, grad: T) -> (output: T) where T: type => {a}"
#define HERMITIAN_EIG "SelfAdjointEigV2(input: T) -> (e: T, v: T) where compute_v: bool = true, T: type"
#define SVD \
  "Svd(input: T) -> (s: T, u: T, v: T) where compute_uv: bool = true, full_matrices: bool = false, T: type"

void AddDecompositionOps(OpRegistry& ops) {
  // Graphs from before TensorFlow 0.11 have the names that begin with Batch.
  for (const char* text : {"Cholesky" SAME_SHAPE " => {a}", "BatchCholesky" SAME_SHAPE " => {a}"})
    ops.Add<MatrixKernel<Cholesky>>(text);
  for (const char* text : {CHOLESKY_GRAD, "Batch" CHOLESKY_GRAD}) ops.Add<MatrixKernel<CholeskyGrad>>(text);
  for (const char* text : {HERMITIAN_EIG, "Batch" HERMITIAN_EIG})
    ops.Add<MatrixKernel<Eigenvalues<true>>>(text, shapes::Eigenvalues);
  for (const char* age : {"", "Batch"})
    ops.Add<MatrixKernel<PackedEigenvalues>>(Cat(age, "SelfAdjointEig" SAME_SHAPE " => {a[:-2] ? a[-1]}"));
  for (const char* text : {SVD, "Batch" SVD}) ops.Add<MatrixKernel<Svd>>(text, shapes::Factors);
  ops.Add<MatrixKernel<Determinant>>("MatrixDeterminant" SAME_SHAPE " => {a[:-2]}");
  ops.Add<MatrixKernel<Determinant>>("BatchMatrixDeterminant" SAME_SHAPE " => {a[:-2]}");
  ops.Add<MatrixKernel<Determinant>>(
      "LogMatrixDeterminant(input: T) -> (sign: T, log_abs_determinant: T) where T: type => {a[:-2]}");
  ops.Add<MatrixKernel<Lu>>(
      "Lu(input: T) -> (lu: T, p: output_idx_type) where T: type, output_idx_type: type = int32 "
      "=> {a} {a[:-1]}");
  ops.Add<MatrixKernel<Qr>>("Qr(input: T) -> (q: T, r: T) where full_matrices: bool = false, T: type",
                            shapes::Factors);
  ops.Add<MatrixKernel<Eigenvalues<false>>>(
      "Eig(input: T) -> (e: Tout, v: Tout) where compute_v: bool = true, T: type, Tout: type",
      shapes::Eigenvalues);
  ops.Add<MatrixKernel<MatrixFunction<MatrixSquareRoot>>>("MatrixSquareRoot" SAME_SHAPE " => {a}");
  ops.Add<MatrixKernel<MatrixFunction<MatrixLogarithm>>>("MatrixLogarithm" SAME_SHAPE " => {a}");
  ops.Add<MatrixKernel<MatrixFunction<MatrixExponential>>>("MatrixExponential" SAME_SHAPE " => {a}");
}

}  // namespace runnel
