// Loops are spread over threads here, also in a host that is built with OpenMP.
#define EIGEN_DONT_PARALLELIZE

#include <Eigen/Core>

#include "base/parallel.h"
#include "kernels/dnn/matmul.h"
#include "tensor/complex.h"

namespace runnel {
namespace {

constexpr int64_t kPartRows = 96;
constexpr int64_t kPartColumns = 256;
// The longest running sum. A longer one is halved until it is this short.
constexpr int64_t kLongestSum = 1024;

template <class T>
void MultiplyPart(const MatMulShape& s, const T* a, const T* b, T* c) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  using Operand = Eigen::Map<const Matrix, Eigen::Unaligned, Strides>;
  Eigen::Map<Matrix, Eigen::Unaligned, Eigen::OuterStride<>> result(c, s.m, s.n,
                                                                    Eigen::OuterStride<>(s.c_row_stride));
  if (s.k > kLongestSum) {
    const int64_t half = s.k / 2;
    Matrix rest(s.m, s.n);
    MultiplyPart({s.m, half, s.n, s.a, s.b, s.c_row_stride}, a, b, c);
    MultiplyPart({s.m, s.k - half, s.n, s.a, s.b, s.n}, a + half * s.a.column, b + half * s.b.row,
                 rest.data());
    result += rest;
    return;
  }
  if constexpr (std::is_same_v<T, double>) {
    constexpr int64_t kLeastTiledSize = 12;
    if (std::min({s.m, s.k, s.n}) >= kLeastTiledSize) return MultiplyDoubles(s, a, b, c);
  }
  result.noalias() =
      Operand(a, s.m, s.k, Strides(s.a.row, s.a.column)) * Operand(b, s.k, s.n, Strides(s.b.row, s.b.column));
}

}  // namespace

void MultiplyWide(const MatMulShape& s, const Tensor& a, const Tensor& b, Tensor& c) {
  const int64_t down = CeilDiv(s.m, kPartRows);
  const int64_t across = CeilDiv(s.n, kPartColumns);
  const double product_ns = 0.2 * s.MultiplyAdds();
  Dispatch<Types<double, int64_t, Complex64, Complex128>>(c.dtype(), [&]<class T>() {
    T* const out = c.mutable_data<T>();
    const auto multiply = [&](const LoopNest::Offsets& at) {
      ParallelItems(down * across, product_ns / static_cast<double>(down * across), [&](Items& parts) {
        while (const std::optional<int64_t> part = parts.Next()) {
          const int64_t row = *part / across * s.m / down;
          const int64_t rows = (*part / across + 1) * s.m / down - row;
          const int64_t column = *part % across * kPartColumns;
          MultiplyPart<T>({rows, s.k, std::min(kPartColumns, s.n - column), s.a, s.b, s.c_row_stride},
                          a.data<T>() + at[0] + row * s.a.row, b.data<T>() + at[1] + column * s.b.column,
                          out + at[2] + row * s.c_row_stride + column);
        }
      });
    };
    ParallelFor(s.batch.turns(), product_ns,
                [&](int64_t first, int64_t last) { s.batch.ForEach(first, last, multiply); });
  });
}

}  // namespace runnel
