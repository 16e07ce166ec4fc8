// Decompositions in the forms that XLA and LAPACK give them. Each matrix that has none gives NaN.

#include <algorithm>
#include <cmath>

#include "kernels/cast.h"
#include "ops/linalg/matrix_batch.h"
#include "ops/math/elementwise_op.h"
#include "ops/xla/axes.h"
#include "runtime/registry.h"

namespace runnel::xla {
namespace {

using WideTypes = Types<double, Complex128>;

template <class T>
struct MatrixView {
  explicit MatrixView(Tensor& matrix)
      : data(matrix.mutable_data<T>()), rows(matrix.dim(0)), columns(matrix.dim(1)) {}
  T& operator()(int64_t row, int64_t column) const { return data[row * columns + column]; }

  T* data;
  int64_t rows, columns;
};

// LAPACK's getrf: both factors, and the row, counted from 1, that each row was exchanged with.
template <class T>
Matrices PivotedLu(Tensor factors) {
  const MatrixView<T> a(factors);
  const auto size = [](T value) { return std::abs(std::real(value)) + std::abs(std::imag(value)); };
  Axes pivots;
  for (int64_t k = 0; k < std::min(a.rows, a.columns); ++k) {
    int64_t best = k;
    for (int64_t row = k + 1; row < a.rows; ++row) best = size(a(row, k)) > size(a(best, k)) ? row : best;
    pivots.push_back(best + 1);
    if (best != k) std::swap_ranges(&a(k, 0), &a(k, 0) + a.columns, &a(best, 0));
    for (int64_t row = k + 1; row < a.rows && a(k, k) != T(0); ++row) {
      const T factor = a(row, k) /= a(k, k);
      for (int64_t column = k + 1; column < a.columns; ++column) a(row, column) -= factor * a(k, column);
    }
  }
  return {factors, Tensor::Vector(pivots)};
}

// Multiplies the columns of `a` from `first` on by I - tau v v*, where v is 1 and then what lies under the
// diagonal in column k of `reflectors`.
template <class T>
void Reflect(const MatrixView<T>& reflectors, int64_t k, T tau, const MatrixView<T>& a, int64_t first) {
  const auto v = [&](int64_t row) { return row == k ? T(1) : reflectors(row, k); };
  std::vector<T> sums(a.columns);
  for (int64_t row = k; row < a.rows; ++row) {
    for (int64_t column = first; column < a.columns; ++column)
      sums[column] += Conjugate(v(row)) * a(row, column);
  }
  for (int64_t row = k; row < a.rows; ++row) {
    for (int64_t column = first; column < a.columns; ++column) a(row, column) -= tau * v(row) * sums[column];
  }
}

// LAPACK's geqrf: R with the reflectors under it, and their scales.
template <class T>
Matrices HouseholderQr(Tensor factors) {
  const MatrixView<T> a(factors);
  std::vector<T> taus(std::min(a.rows, a.columns));
  for (int64_t k = 0; k < std::ssize(taus); ++k) {
    double below = 0;
    for (int64_t row = k + 1; row < a.rows; ++row) below = std::hypot(below, std::abs(a(row, k)));
    const T alpha = a(k, k);
    if (below == 0 && std::imag(alpha) == 0) continue;
    const double beta = -std::copysign(std::hypot(std::abs(alpha), below), std::real(alpha));
    taus[k] = (beta - alpha) / beta;
    for (int64_t row = k + 1; row < a.rows; ++row) a(row, k) /= alpha - beta;
    a(k, k) = beta;
    Reflect(a, k, Conjugate(taus[k]), a, k + 1);
  }
  return {factors, Tensor::Vector(taus)};
}

template <bool kIsQr>
void Factor(KernelContext& c) {
  const MatrixBatch batch(c, 1);
  batch.Produce({{batch.rows(), batch.columns()}, {std::min(batch.rows(), batch.columns())}},
                [](const Matrices& in) {
                  return Dispatch<WideTypes>(in[0].dtype(), [&]<class T>() {
                    return (kIsQr ? HouseholderQr<T> : PivotedLu<T>)(in[0].Clone());
                  });
                });
}

// LAPACK's orgqr. The scales come as a matrix of one row.
void HouseholderProduct(KernelContext& c) {
  const MatrixBatch batch(c, 2);
  Require(batch.rows(1) == 1 && batch.columns(1) <= batch.columns() && batch.columns() <= batch.rows(),
          "the reflectors ", c.input(0), " do not fit the scales ", c.input(1));
  batch.Produce({{batch.rows(), batch.columns()}}, [&](const Matrices& in) -> Matrices {
    Tensor reflectors = in[0].Clone();
    Tensor product = batch.Zeros(reflectors.shape());
    Dispatch<WideTypes>(product.dtype(), [&]<class T>() {
      const MatrixView<T> q(product);
      for (int64_t k = 0; k < q.columns; ++k) q(k, k) = 1;
      for (int64_t k = in[1].elements(); k-- > 0;)
        Reflect(MatrixView<T>(reflectors), k, in[1].data<T>()[k], q, k);
    });
    return {product};
  });
}

void HermitianEigen(KernelContext& c, const MatrixOptions& options) {
  const MatrixBatch batch(c, 1);
  const int64_t n = batch.SquareSize();
  batch.Produce({{n}, {n, n}}, [&](const Matrices& in) -> Matrices {
    const Matrices parts =
        batch.algebra().HermitianEigen(options.lower ? in[0] : batch.algebra().Adjoint(in[0]), true);
    return parts.empty() ? Matrices{batch.NotANumber({n}), batch.NotANumber({n, n})} : parts;
  });
}

}  // namespace

void AddFactorOps(OpRegistry& ops) {
  ops.Add<MatrixKernel<HermitianEigen>>(
      "XlaSelfAdjointEig(a: T) -> (w: T, v: T) where lower: bool, max_iter: int, epsilon: float, T: type => "
      "{a[:-1]} {a}");
  ops.Add("_RunnelPivotedLu(a: T) -> (factors: T, pivots: int32) where T: type => {a} {a[:-2] ?}",
          Factor<false>);
  ops.Add("_RunnelHouseholderQr(a: T) -> (factors: T, taus: T) where T: type => {a} {a[:-2] ?}",
          Factor<true>);
  ops.Add("_RunnelHouseholderProduct(a: T, taus: T) -> (q: T) where T: type => {a}", HouseholderProduct);
}

}  // namespace runnel::xla
