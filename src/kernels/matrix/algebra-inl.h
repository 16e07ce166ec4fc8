#pragma once

// Batches are spread over threads by the ops, also in a host that is built with OpenMP.
#define EIGEN_DONT_PARALLELIZE

#include <Eigen/Eigenvalues>
#include <Eigen/SVD>

#include "kernels/matrix/algebra.h"
#include "tensor/complex.h"

namespace runnel {

// Every expression is evaluated into the one Matrix type, since each new kind of operand compiles Eigen's
// product and solver kernels again.
template <class T>
class EigenAlgebra final : public MatrixAlgebra {
 public:
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

  [[gnu::noinline]] static Matrix Read(const Tensor& a) {
    return Eigen::Map<const Matrix>(a.data<T>(), a.dim(1), a.dim(0)).transpose();
  }
  template <class U = T>
  [[gnu::noinline]] static Tensor Write(const std::type_identity_t<Eigen::MatrixX<U>>& a) {
    Tensor result(kDTypeOf<U>, {a.rows(), a.cols()});
    Eigen::Map<Eigen::MatrixX<U>>(result.mutable_data<U>(), a.cols(), a.rows()) = a.transpose();
    return result;
  }
  [[gnu::noinline]] static Matrix AdjointOf(const Matrix& a) { return a.adjoint(); }
  [[gnu::noinline]] static Matrix Times(const Matrix& a, const Matrix& b) {
    Matrix product = Matrix::Zero(a.rows(), b.cols());
    product.noalias() += a * b;
    return product;
  }
  [[gnu::noinline]] static Matrix Substitute(const Matrix& a, bool is_lower, Matrix b) {
    if (is_lower) {
      a.template triangularView<Eigen::Lower>().solveInPlace(b);
    } else {
      a.template triangularView<Eigen::Upper>().solveInPlace(b);
    }
    return b;
  }

  Tensor Adjoint(const Tensor& a) const override { return Write(AdjointOf(Read(a))); }

  Tensor Cholesky(const Tensor& a) const override {
    Matrix factor = Read(a);
    return FactorCholesky(factor) ? Write(factor) : Tensor();
  }

  Tensor SolveTriangular(const Tensor& a, bool is_lower, const Tensor& b) const override {
    return Write(Substitute(Read(a), is_lower, Read(b)));
  }

  Matrices HermitianEigen(const Tensor& a, bool with_vectors) const override {
    const Eigen::SelfAdjointEigenSolver<Matrix> solver(
        Read(a), with_vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
    if (solver.info() != Eigen::Success) return {};
    return {WriteVector(solver.eigenvalues()), with_vectors ? Write(solver.eigenvectors()) : Tensor()};
  }

  Matrices GeneralEigen(const Tensor& a, bool with_vectors) const override {
    using Solver =
        std::conditional_t<kIsComplex<T>, Eigen::ComplexEigenSolver<Matrix>, Eigen::EigenSolver<Matrix>>;
    const Matrix matrix = Read(a);
    if (!matrix.allFinite()) return {};
    const Solver solver(matrix, with_vectors);
    if (solver.info() != Eigen::Success) return {};
    return {Write<Complex128>(solver.eigenvalues()),
            with_vectors ? Write<Complex128>(solver.eigenvectors()) : Tensor()};
  }

  Matrices Lu(const Tensor& a) const override {
    const Eigen::PartialPivLU<Matrix> lu(Read(a));
    if (IsSingular(lu)) return {};
    Tensor rows(DType::kInt64, {a.dim(0)});
    for (int64_t i = 0; i < a.dim(0); ++i) rows.mutable_data<int64_t>()[lu.permutationP().indices()[i]] = i;
    return {Write(lu.matrixLU()), rows};
  }

  Tensor Solve(const Tensor& a, const Tensor& b) const override {
    const Eigen::PartialPivLU<Matrix> lu(Read(a));
    if (IsSingular(lu)) return {};
    Matrix lower = lu.matrixLU();
    lower.diagonal().setOnes();
    return Write(Substitute(lu.matrixLU(), false, Substitute(lower, true, lu.permutationP() * Read(b))));
  }

  Matrices LogDeterminant(const Tensor& a) const override {
    const Eigen::PartialPivLU<Matrix> lu(Read(a));
    T sign = static_cast<double>(lu.permutationP().determinant());
    double logarithm = 0;
    for (int64_t i = 0; i < a.dim(0); ++i) {
      const T pivot = lu.matrixLU()(i, i);
      sign *= pivot == T(0) ? T(0) : pivot / std::abs(pivot);
      logarithm += std::log(std::abs(pivot));
    }
    return {Tensor::Scalar(sign), Tensor::Scalar(T(logarithm))};
  }

  Matrices Qr(const Tensor& a, bool is_full) const override {
    const auto [q, r] = FactorQr(Read(a), is_full ? a.dim(0) : std::min(a.dim(0), a.dim(1)));
    return {Write(q), Write(r)};
  }

  Matrices Svd(const Tensor& a, bool with_vectors, bool is_full) const override {
    const Singular svd = FactorSvd(Read(a), with_vectors, is_full);
    if (svd.values.size() == 0) return {};
    return {WriteVector(svd.values), Write(svd.u), Write(svd.v)};
  }

  Tensor SolveNormalEquations(const Tensor& a, const Tensor& b, double ridge) const override {
    const Matrix matrix = Read(a);
    const Matrix adjoint = AdjointOf(matrix);
    const bool is_tall = matrix.rows() >= matrix.cols();
    Matrix gram = is_tall ? Times(adjoint, matrix) : Times(matrix, adjoint);
    gram.diagonal().array() += ridge;
    if (!FactorCholesky(gram)) return {};
    const Matrix x = Substitute(AdjointOf(gram), false,
                                Substitute(gram, true, is_tall ? Times(adjoint, Read(b)) : Read(b)));
    return Write(is_tall ? x : Times(adjoint, x));
  }

  Tensor SolveLeastNorm(const Tensor& a, const Tensor& b, double epsilon) const override {
    const Singular svd = FactorSvd(Read(a), true, false);
    if (svd.values.size() == 0) return {};
    Matrix x = Times(AdjointOf(svd.u), Read(b));
    const double least = svd.values[0] * epsilon * svd.values.size();
    for (int64_t i = 0; i < x.rows(); ++i) x.row(i) *= svd.values[i] > least ? 1 / svd.values[i] : 0;
    return Write(Times(svd.v, x));
  }

 private:
  struct Singular {
    Eigen::VectorXd values;
    Matrix u;
    Matrix v;
  };

  static Tensor WriteVector(const Eigen::VectorXd& values) {
    return Tensor::Vector(std::vector<double>(values.begin(), values.end()));
  }

  static bool IsSingular(const Eigen::PartialPivLU<Matrix>& lu) {
    for (int64_t i = 0; i < lu.rows(); ++i) {
      if (!(std::abs(lu.matrixLU()(i, i)) > 0)) return true;
    }
    return false;
  }

  [[gnu::noinline]] static bool FactorCholesky(Matrix& a) {
    const Eigen::LLT<Matrix> llt(a);
    a = llt.matrixL();
    return llt.info() == Eigen::Success;
  }

  // The first `columns` columns of Q, and as many rows of R.
  [[gnu::noinline]] static std::pair<Matrix, Matrix> FactorQr(const Matrix& a, int64_t columns) {
    const Eigen::HouseholderQR<Matrix> qr(a);
    Matrix q = Matrix::Identity(a.rows(), columns);
    qr.householderQ().applyThisOnTheLeft(q);
    Matrix r = qr.matrixQR().topRows(columns);
    r.template triangularView<Eigen::StrictlyLower>().setZero();
    return {std::move(q), std::move(r)};
  }

  // TensorFlow's method, and so its signs. No values if the matrix is not finite.
  static Singular FactorSvd(const Matrix& a, bool with_vectors, bool is_full) {
    if (!a.allFinite()) return {};
    const int vectors =
        is_full ? Eigen::ComputeFullU | Eigen::ComputeFullV : Eigen::ComputeThinU | Eigen::ComputeThinV;
    const Eigen::BDCSVD<Matrix> svd(a, with_vectors ? vectors : 0);
    if (svd.info() != Eigen::Success) return {};
    if (!with_vectors) return {svd.singularValues()};
    return {svd.singularValues(), svd.matrixU(), svd.matrixV()};
  }
};

}  // namespace runnel
