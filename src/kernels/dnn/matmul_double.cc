// Eigen picks its vector code when it is compiled, so it would leave the wider registers unused.

#include <algorithm>

#include "base/allocator.h"
#include "kernels/dnn/matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dnn/matmul_double.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/dnn/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

using DoubleTag = hn::ScalableTag<double>;
constexpr int64_t kDoubleLanes = hn::MaxLanes(DoubleTag());
constexpr int kTileRows = 6;
constexpr int kTileVectors = kVectorRegisters >= 32 ? 4 : 2;
constexpr int64_t kWidth = kTileVectors * kDoubleLanes;
constexpr int64_t kPanelDepth = 256;
constexpr int64_t kBlockRows = 40 * kTileRows;

// tile[kTileRows, kWidth] = a[rows, depth] * panel[depth, kWidth]. The last row is repeated to fill the tile.
HWY_NOINLINE void MultiplyTile(const double* a, MatrixStrides strides, int64_t rows, int64_t depth,
                               const double* panel, double* tile) {
  const DoubleTag d;
  const double* starts[kTileRows];
  hn::Vec<DoubleTag> sums[kTileRows][kTileVectors];
  ForEach<kTileRows, kTileVectors>([&](int r, int v) RUNNEL_INLINE_LAMBDA {
    starts[r] = a + std::min<int64_t>(r, rows - 1) * strides.row;
    sums[r][v] = hn::Zero(d);
  });
  for (int64_t k = 0; depth > 0; --depth, k += strides.column, panel += kWidth) {
    ForEach<kTileRows, kTileVectors>([&](int r, int v) RUNNEL_INLINE_LAMBDA {
      sums[r][v] = hn::MulAdd(hn::Set(d, starts[r][k]), hn::Load(d, panel + v * kDoubleLanes), sums[r][v]);
    });
  }
  ForEach<kTileRows, kTileVectors>([&](int r, int v) RUNNEL_INLINE_LAMBDA {
    hn::Store(sums[r][v], d, tile + r * kWidth + v * kDoubleLanes);
  });
}

void AddRow(const double* from, int64_t count, double* to) {
  const DoubleTag d;
  int64_t i = 0;
  for (; i + kDoubleLanes <= count; i += kDoubleLanes) {
    hn::StoreU(hn::Add(hn::LoadU(d, to + i), hn::Load(d, from + i)), d, to + i);
  }
  for (; i < count; ++i) to[i] += from[i];
}

// c[rows, n] += a[rows, depth] * b[depth, n].
void AddBlock(const MatMulShape& s, int64_t rows, int64_t depth, const double* a, const double* b,
              double* c) {
  const Scratch<double> panel(depth * kWidth);
  HWY_ALIGN double tile[kTileRows * kWidth];
  for (int64_t column = 0; column < s.n; column += kWidth) {
    const int64_t columns = std::min(kWidth, s.n - column);
    for (int64_t k = 0; k < depth; ++k) {
      const double* from = b + k * s.b.row + column * s.b.column;
      for (int64_t n = 0; n < kWidth; ++n) panel[k * kWidth + n] = n < columns ? from[n * s.b.column] : 0;
    }
    for (int64_t row = 0; row < rows; row += kTileRows) {
      const int64_t tile_rows = std::min<int64_t>(kTileRows, rows - row);
      MultiplyTile(a + row * s.a.row, s.a, tile_rows, depth, panel.data(), tile);
      for (int64_t r = 0; r < tile_rows; ++r) {
        AddRow(tile + r * kWidth, columns, c + (row + r) * s.c_row_stride + column);
      }
    }
  }
}

}  // namespace

void MultiplyInBlocks(const MatMulShape& s, const double* a, const double* b, double* c) {
  const int64_t rows = s.m;
  for (int64_t row = 0; row < rows; row += kBlockRows) {
    const int64_t block_rows = std::min(kBlockRows, rows - row);
    for (int64_t r = row; r < row + block_rows; ++r) std::fill_n(c + r * s.c_row_stride, s.n, 0.0);
    for (int64_t k = 0; k < s.k; k += kPanelDepth) {
      AddBlock(s, block_rows, std::min(kPanelDepth, s.k - k), a + row * s.a.row + k * s.a.column,
               b + k * s.b.row, c + row * s.c_row_stride);
    }
  }
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(MultiplyInBlocks);

void MultiplyDoubles(const MatMulShape& shape, const double* a, const double* b, double* c) {
  HWY_DYNAMIC_DISPATCH(MultiplyInBlocks)(shape, a, b, c);
}

}  // namespace runnel
#endif
