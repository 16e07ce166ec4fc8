#pragma once

#include <vector>

#include "tensor/tensor.h"

namespace runnel {

using Matrices = std::vector<Tensor>;

// Decompositions and solvers for one matrix, on the calling thread. Eigen is slow to compile, so they exist
// only for double and complex128. The caller checks the shapes, and passes no empty matrix.
// A result with no value means that there is none: the matrix is singular, or the iteration failed.
class MatrixAlgebra {
 public:
  virtual ~MatrixAlgebra() = default;

  virtual Tensor Adjoint(const Tensor& a) const = 0;
  // These three read only one triangle of `a`: the lower, unless they are told otherwise.
  virtual Tensor Cholesky(const Tensor& a) const = 0;
  virtual Tensor SolveTriangular(const Tensor& a, bool is_lower, const Tensor& b) const = 0;
  virtual Matrices HermitianEigen(const Tensor& a, bool with_vectors) const = 0;

  // The results are complex128.
  virtual Matrices GeneralEigen(const Tensor& a, bool with_vectors) const = 0;

  // Both factors in one matrix, and for each of its rows the row of `a`, as int64.
  virtual Matrices Lu(const Tensor& a) const = 0;
  virtual Tensor Solve(const Tensor& a, const Tensor& b) const = 0;
  // The determinant's sign, and the logarithm of its size.
  virtual Matrices LogDeterminant(const Tensor& a) const = 0;

  // With `is_full` the unitary factors are square.
  virtual Matrices Qr(const Tensor& a, bool is_full) const = 0;
  virtual Matrices Svd(const Tensor& a, bool with_vectors, bool is_full) const = 0;

  // Least squares, with `ridge` times the solution's squared norm added to the loss.
  virtual Tensor SolveNormalEquations(const Tensor& a, const Tensor& b, double ridge) const = 0;
  // The least-squares solution of least norm. `epsilon` is the precision of the data, which decides the rank.
  virtual Tensor SolveLeastNorm(const Tensor& a, const Tensor& b, double epsilon) const = 0;
};

const MatrixAlgebra& RealAlgebra();
const MatrixAlgebra& ComplexAlgebra();

// For double.
Tensor CholeskyGradient(const Tensor& factor, const Tensor& gradient);

// For complex128, through the Schur form.
Tensor MatrixSquareRoot(const Tensor& a);
Tensor MatrixLogarithm(const Tensor& a);
Tensor MatrixExponential(const Tensor& a);

}  // namespace runnel
