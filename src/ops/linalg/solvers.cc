// Dense systems of linear equations.

#include "ops/arguments.h"
#include "ops/linalg/matrix_batch.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// With no right-hand side, the inverse.
void Solve(KernelContext& c, const MatrixOptions& options) {
  const bool inverts = c.num_inputs() == 1;
  const MatrixBatch batch(c, c.num_inputs());
  const int64_t n = batch.SquareSize();
  if (!inverts) batch.CheckRightSide(n);
  const MatrixAlgebra& algebra = batch.algebra();
  batch.Produce({{n, inverts ? n : batch.columns(1)}}, [&](const Matrices& in) -> Matrices {
    const Tensor x =
        algebra.Solve(options.adjoint ? algebra.Adjoint(in[0]) : in[0], inverts ? batch.Identity(n) : in[1]);
    Require(x.has_value(), inverts ? "Input" : "Input matrix", " is not invertible.");
    return {x};
  });
}

void SolveTriangular(KernelContext& c, const MatrixOptions& options) {
  const MatrixBatch batch(c, 2, MatrixBatch::kBroadcast);
  const int64_t n = batch.SquareSize();
  batch.CheckRightSide(n);
  const MatrixAlgebra& algebra = batch.algebra();
  batch.Produce({{n, batch.columns(1)}}, [&](const Matrices& in) -> Matrices {
    return {algebra.SolveTriangular(options.adjoint ? algebra.Adjoint(in[0]) : in[0],
                                    options.lower != options.adjoint, in[1])};
  });
}

void SolveLeastSquares(KernelContext& c, const MatrixOptions& options) {
  const MatrixBatch batch(c, 2);
  batch.CheckRightSide(batch.rows());
  const double ridge = WithRank(c.input(2), 0, "l2_regularizer").scalar<double>();
  Require(ridge >= 0, "l2_regularizer must be >= 0, but it is ", ridge);
  const Shape shape{batch.columns(), batch.columns(1)};
  batch.Produce({shape}, [&](const Matrices& in) -> Matrices {
    if (batch.rows() == 0) return {batch.Zeros(shape)};
    const Tensor x = options.fast ? batch.algebra().SolveNormalEquations(in[0], in[1], ridge)
                                  : batch.algebra().SolveLeastNorm(in[0], in[1], batch.epsilon());
    Require(x.has_value() || !options.fast,
            "Input matrix was rank deficient or ill-conditioned; set fast to false, or raise l2_regularizer");
    return {x.has_value() ? x : batch.NotANumber(shape)};
  });
}

}  // namespace

#define INVERSE "MatrixInverse(input: T) -> (output: T) where adjoint: bool = false, T: type => {a}"
#define SOLVE(attrs)                                                                   \
  "Solve(matrix: T, rhs: T) -> (output: T) where adjoint: bool = false, T: type" attrs \
  " => {a[:-2]|b[:-2] b[-2:]}"
#define TRIANGULAR "MatrixTriangular" SOLVE(", lower: bool = true")
#define LEAST_SQUARES                                                                                    \
  "MatrixSolveLs(matrix: T, rhs: T, l2_regularizer: double) -> (output: T) where T: type, fast: bool = " \
  "true => {a[:-2] a[-1] b[-1]}"

void AddSolverOps(OpRegistry& ops) {
  for (const char* text : {INVERSE, "Batch" INVERSE, "Matrix" SOLVE(""), "BatchMatrix" SOLVE("")}) {
    ops.Add<MatrixKernel<Solve>>(text);
  }
  for (const char* text : {TRIANGULAR, "Batch" TRIANGULAR}) ops.Add<MatrixKernel<SolveTriangular>>(text);
  for (const char* text : {LEAST_SQUARES, "Batch" LEAST_SQUARES})
    ops.Add<MatrixKernel<SolveLeastSquares>>(text);
}

}  // namespace runnel
