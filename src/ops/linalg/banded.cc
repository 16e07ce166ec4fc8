// Matrices that are given by their diagonals. Element i of each diagonal lies in row i.

#include <algorithm>
#include <array>
#include <cfloat>

#include "ops/linalg/matrix_batch.h"
#include "runtime/registry.h"
#include "tensor/complex.h"

namespace runnel {
namespace {

using WorkingTypes = Types<double, Complex128>;

template <class T>
void AddMultiple(T factor, const T* from, T* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

template <class T>
void DivideRow(T divisor, T* row, int64_t count) {
  for (int64_t i = 0; i < count; ++i) row[i] /= divisor;
}

template <class T>
Tensor SubstituteBanded(const Tensor& bands, const MatrixOptions& options, Tensor x) {
  const int64_t n = x.dim(0);
  const int64_t width = x.dim(1);
  const auto entry = [&](int64_t row, int64_t column) {
    if (options.adjoint) std::swap(row, column);
    const T value = bands.data<T>()[(row - column + (options.lower ? 0 : bands.dim(0) - 1)) * n + row];
    if constexpr (kIsComplex<T>) {
      if (options.adjoint) return std::conj(value);
    }
    return value;
  };
  const bool goes_down = options.lower != options.adjoint;
  T* rows = x.mutable_data<T>();
  for (int64_t done = 0; done < n; ++done) {
    const int64_t row = goes_down ? done : n - 1 - done;
    for (int64_t back = 1; back <= done && back < bands.dim(0); ++back) {
      const int64_t known = goes_down ? row - back : row + back;
      AddMultiple(-entry(row, known), rows + known * width, rows + row * width, width);
    }
    Require(entry(row, row) != T(0), "Input matrix is not invertible. Its diagonal is zero in row ", row);
    DivideRow(entry(row, row), rows + row * width, width);
  }
  return x;
}

void BandedTriangularSolve(KernelContext& c, const MatrixOptions& options) {
  const MatrixBatch batch(c, 2, MatrixBatch::kBroadcast);
  for (int i = 0; i < 2; ++i) {
    Require(c.input(i).elements() > 0, "In[", i, "] must not be an empty tensor, but it is ", c.input(i));
  }
  batch.CheckRightSide(batch.columns());
  batch.Produce({{batch.rows(1), batch.columns(1)}}, [&](const Matrices& in) -> Matrices {
    return {Dispatch<WorkingTypes>(
        in[0].dtype(), [&]<class T>() { return SubstituteBanded<T>(in[0], options, in[1].Clone()); })};
  });
}

// What LAPACK's xLAGTS does with a pivot that is zero, or by which `row` would overflow: it moves it away
// from zero in growing steps. `tiniest` is the least normal number of the op's dtype.
template <class T>
T Perturbed(T pivot, std::span<const T> row, double step, double tiniest) {
  double largest = 0;
  for (const T& value : row) largest = std::max(largest, std::abs(value));
  step = std::copysign(std::max(step, tiniest), std::real(pivot));
  while (std::abs(pivot) < 1 && (pivot == T(0) || largest * tiniest > std::abs(pivot))) {
    pivot += step;
    step *= 2;
  }
  return pivot;
}

// Gaussian elimination. Exchanging rows gives the upper factor a third diagonal. No value if singular.
template <class T>
Tensor EliminateTridiagonal(const Tensor& diagonals, const MatrixOptions& options, double epsilon, Tensor x) {
  const int64_t n = x.dim(0);
  const int64_t width = x.dim(1);
  const T* given = diagonals.data<T>();
  T* rows = x.mutable_data<T>();
  // Which row is the pivot decides which is perturbed. As in xLAGTF, rows are then compared at equal scale.
  const auto scale_of = [&](const std::array<T, 3>& row) {
    return options.perturb_singular ? std::abs(row[0]) + std::abs(row[1]) + std::abs(row[2]) : 1.0;
  };
  std::vector<std::array<T, 3>> upper(n);
  // Subtracting from a negative zero only negates, which keeps the sign that a zero pivot has in TensorFlow.
  const T fill = -0.0;
  upper[0] = {given[n], n > 1 ? given[0] : T(0), fill};
  double scale = scale_of(upper[0]);
  double largest = std::max(std::abs(upper[0][0]), std::abs(upper[0][1]));
  for (int64_t i = 1; i < n; ++i) {
    std::array<T, 3>& pivot = upper[i - 1];
    std::array<T, 3> next = {given[2 * n + i], given[n + i], i + 1 < n ? given[i] : T(0)};
    const double claim = pivot[0] == T(0) ? 0 : std::abs(pivot[0]) / scale;
    if (options.partial_pivoting && std::abs(next[0]) / scale_of(next) > claim) {
      std::swap(pivot, next);
      std::swap_ranges(rows + (i - 1) * width, rows + i * width, rows + i * width);
    } else {
      scale = scale_of(next);
    }
    const T factor = pivot[0] == T(0) ? T(0) : next[0] / pivot[0];
    upper[i] = {next[1] - factor * pivot[1], next[2] - factor * pivot[2], fill};
    AddMultiple(-factor, rows + (i - 1) * width, rows + i * width, width);
    // TensorFlow leaves the last row but one out of this.
    for (const T& value : i + 1 < n ? pivot : upper[i]) largest = std::max(largest, std::abs(value));
  }
  const double tiniest = epsilon > DBL_EPSILON ? FLT_MIN : DBL_MIN;
  for (int64_t i = n - 1; i >= 0; --i) {
    if (upper[i][0] == T(0) && !options.perturb_singular) return {};
    T* row = rows + i * width;
    for (int64_t j = 1; j < 3 && i + j < n; ++j) AddMultiple(-upper[i][j], row + j * width, row, width);
    const T pivot = upper[i][0];
    DivideRow(options.perturb_singular ? Perturbed<T>(pivot, {row, row + width}, epsilon * largest, tiniest)
                                       : pivot,
              row, width);
  }
  return x;
}

void TridiagonalSolve(KernelContext& c, const MatrixOptions& options) {
  Require(options.partial_pivoting || !options.perturb_singular,
          "Setting perturb_singular requires also setting partial_pivoting.");
  const MatrixBatch batch(c, 2);
  Require(batch.rows() == 3, "Expected diagonals to be provided as a matrix with 3 rows, got ", batch.rows());
  batch.CheckRightSide(batch.columns());
  batch.Produce({{batch.rows(1), batch.columns(1)}}, [&](const Matrices& in) -> Matrices {
    const Tensor x = Dispatch<WorkingTypes>(in[0].dtype(), [&]<class T>() {
      return EliminateTridiagonal<T>(in[0], options, batch.epsilon(), in[1].Clone());
    });
    return {x.has_value() ? x : batch.NotANumber(in[1].shape())};
  });
}

void TridiagonalMatMul(KernelContext& c, const MatrixOptions& /*options*/) {
  const MatrixBatch batch(c, 4);
  const int64_t n = batch.rows(3);
  const int64_t width = batch.columns(3);
  for (int i = 0; i < 3; ++i) {
    Require(batch.rows(i) == 1 && batch.columns(i) == n, "each diagonal must end in the sizes [1,", n,
            "] to fit the rhs, but one is ", c.input(i));
  }
  batch.Produce({{n, width}}, [&](const Matrices& in) -> Matrices {
    Tensor product = batch.Zeros({n, width});
    Dispatch<WorkingTypes>(product.dtype(), [&]<class T>() {
      for (int64_t row = 0; row < n; ++row) {
        for (int64_t column = std::max<int64_t>(row - 1, 0); column < std::min(row + 2, n); ++column) {
          AddMultiple(in[1 + row - column].data<T>()[row], in[3].data<T>() + column * width,
                      product.mutable_data<T>() + row * width, width);
        }
      }
    });
    return {product};
  });
}

}  // namespace

void AddBandedOps(OpRegistry& ops) {
  ops.Add<MatrixKernel<BandedTriangularSolve>>(
      "BandedTriangularSolve(matrix: T, rhs: T) -> (output: T) where lower: bool = true, "
      "adjoint: bool = false, T: type => {a[:-2]|b[:-2] b[-2:]}");
  ops.Add<MatrixKernel<TridiagonalSolve>>(
      "TridiagonalSolve(diagonals: T, rhs: T) -> (output: T) where partial_pivoting: bool = true, "
      "perturb_singular: bool = false, T: type => {a[:-2]|b[:-2] b[-2:]}");
  ops.Add<MatrixKernel<TridiagonalMatMul>>(
      "TridiagonalMatMul(superdiag: T, maindiag: T, subdiag: T, rhs: T) -> (output: T) where T: type => {d}");
}

}  // namespace runnel
