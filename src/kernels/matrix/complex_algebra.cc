#include "kernels/matrix/algebra-inl.h"

namespace runnel {
namespace {

using Algebra = EigenAlgebra<Complex128>;
using Matrix = Algebra::Matrix;

// The recurrence of Björck and Hammarling (1983), for an upper triangle.
Matrix TriangularRoot(const Matrix& t) {
  Matrix root = Matrix::Zero(t.rows(), t.cols());
  for (int64_t j = 0; j < t.cols(); ++j) {
    root(j, j) = std::sqrt(t(j, j));
    for (int64_t i = j - 1; i >= 0; --i) {
      Complex128 rest = t(i, j);
      for (int64_t k = i + 1; k < j; ++k) rest -= root(i, k) * root(k, j);
      root(i, j) = rest / (root(i, i) + root(j, j));
    }
  }
  return root;
}

// Takes roots until the triangle is near the identity, where a Padé approximant is exact to rounding: the
// Gauss-Legendre rule for log(1 + x), which is the integral of x / (1 + sx) over [0, 1].
Matrix TriangularLogarithm(const Matrix& t) {
  constexpr int kMostRoots = 1100;
  constexpr double kNear = 0.01;
  const Matrix identity = Matrix::Identity(t.rows(), t.cols());
  Matrix x = t - identity;
  int roots = 0;
  for (Matrix root = t; !(x.norm() < kNear); x = root - identity) {
    if (++roots > kMostRoots || !x.allFinite() || (root.diagonal().array() == 0.0).any()) {
      return Matrix::Constant(t.rows(), t.cols(), {NAN, NAN});
    }
    root = TriangularRoot(root);
  }
  const double outer = std::sqrt(0.6) / 2;
  Matrix sum = Matrix::Zero(t.rows(), t.cols());
  for (const auto& [node, weight] : {std::pair{0.5 - outer, 5.0}, {0.5, 8.0}, {0.5 + outer, 5.0}}) {
    sum += std::ldexp(weight / 18, roots) * Algebra::Substitute(identity + node * x, false, x);
  }
  for (int64_t i = 0; i < t.rows(); ++i) sum(i, i) = std::log(t(i, i));
  return sum;
}

// Halves the triangle until its Taylor series is exact to rounding, and squares the sum as often.
Matrix TriangularExponential(const Matrix& t) {
  constexpr int kTerms = 18;
  int halvings = 0;
  std::frexp(t.cwiseAbs().sum(), &halvings);
  halvings = std::max(halvings, 0);
  const Matrix x = t * std::ldexp(1.0, -halvings);
  const Matrix identity = Matrix::Identity(t.rows(), t.cols());
  Matrix sum = identity;
  for (int term = kTerms; term > 0; --term)
    sum = identity + Algebra::Times(x, sum) / static_cast<double>(term);
  for (int squaring = 0; squaring < halvings; ++squaring) sum = Algebra::Times(sum, sum);
  return sum;
}

Tensor ThroughSchurForm(const Tensor& a, Matrix (*function)(const Matrix&)) {
  const Matrix matrix = Algebra::Read(a);
  if (!matrix.allFinite()) return {};
  const Eigen::ComplexSchur<Matrix> schur(matrix);
  if (schur.info() != Eigen::Success) return {};
  const Matrix& u = schur.matrixU();
  return Algebra::Write(Algebra::Times(Algebra::Times(u, function(schur.matrixT())), Algebra::AdjointOf(u)));
}

}  // namespace

const MatrixAlgebra& ComplexAlgebra() {
  static const auto* const algebra = new Algebra;
  return *algebra;
}

Tensor MatrixSquareRoot(const Tensor& a) { return ThroughSchurForm(a, TriangularRoot); }
Tensor MatrixLogarithm(const Tensor& a) { return ThroughSchurForm(a, TriangularLogarithm); }
Tensor MatrixExponential(const Tensor& a) { return ThroughSchurForm(a, TriangularExponential); }

}  // namespace runnel
