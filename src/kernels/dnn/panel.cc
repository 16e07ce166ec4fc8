#include "kernels/dnn/panel.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dnn/panel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/dnn/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

constexpr int kTileRows = 6;
constexpr int kTileVectors = kVectorRegisters >= 32 ? 4 : 2;
constexpr int64_t kLineFloats = 16;
static_assert(kLanes * kTileVectors <= kMaxPanelWidth);

// `fetch` is read ahead by `fetch_stride` floats for each step in depth.
template <Precision kPrecision, int kRows, int kVectors>
HWY_INLINE void Accumulate(const PanelProduct& p, int64_t row, const float* fetch, int64_t fetch_stride,
                           Floats (&sums)[kRows][kVectors]) {
  const FloatTag d;
  const Patches& patches = p.patches;
  const bool has_patches = patches.row_offsets != nullptr;
  const float* a[kRows];
  ForEach<kRows, 1>([&](int r, int) RUNNEL_INLINE_LAMBDA {
    a[r] = p.a + (has_patches ? patches.row_offsets[row + r] : (row + r) * p.a_row_stride);
  });
  const float* b = p.b;
  const int64_t a_depth_stride = p.a_depth_stride;
  const int64_t b_stride = p.b_stride;
  int64_t skipped = patches.skipped;
  for (int64_t run = 0, depth = p.depth; depth > 0; ++run, skipped = 0) {
    int64_t k = has_patches ? patches.run_offsets[run] + skipped * a_depth_stride : 0;
    int64_t left = has_patches ? std::min(depth, patches.run_length - skipped) : depth;
    for (depth -= left; left > 0; --left) {
      ForEach<kRows, kVectors>([&](int r, int v) RUNNEL_INLINE_LAMBDA {
        AddDot<kPrecision>(hn::Set(d, a[r][k]), hn::LoadU(d, b + v * kLanes), sums[r][v]);
      });
      __builtin_prefetch(fetch, 0, 2);
      fetch += fetch_stride;
      k += a_depth_stride;
      b += b_stride;
    }
  }
}

template <Precision kPrecision, int kRows, int kVectors>
HWY_INLINE void MultiplyTile(const PanelProduct& p, int64_t row, const float* fetch, int64_t fetch_stride) {
  const FloatTag d;
  const Arithmetic& arithmetic = p.arithmetic;
  constexpr bool kIsInt8 = kPrecision == Precision::kInt8;
  Floats sums[kRows][kVectors];
  ForEach<1, kVectors>([&](int, int v) RUNNEL_INLINE_LAMBDA {
    const Floats start = kIsInt8 && arithmetic.starts != nullptr
                             ? hn::BitCast(d, hn::LoadU(IntTag(), arithmetic.starts + v * kLanes))
                             : hn::Zero(d);
    ForEach<kRows, 1>([&](int r, int) RUNNEL_INLINE_LAMBDA { sums[r][v] = start; });
  });
  if (const CodedRows& cold = p.cold_result; cold.data != nullptr) {
    const int64_t bytes = cold.coding.bytes();
    ForEach<kRows, kVectors>([&](int r, int v) RUNNEL_INLINE_LAMBDA {
      __builtin_prefetch(static_cast<char*>(cold.data) + ((row + r) * cold.stride + v * kLanes) * bytes);
    });
  }
  Accumulate<kPrecision>(p, row, fetch, fetch_stride, sums);
  if (kIsInt8 && !arithmetic.keeps_integers) {
    ForEach<kRows, kVectors>([&](int r, int v) RUNNEL_INLINE_LAMBDA {
      sums[r][v] = hn::ConvertTo(d, hn::BitCast(IntTag(), sums[r][v]));
    });
  }
  if (const float* const scales = arithmetic.row_scales) {
    ForEach<kRows, kVectors>([&](int r, int v) RUNNEL_INLINE_LAMBDA {
      sums[r][v] *= Splat(scales[(row + r) * arithmetic.row_scale_stride]);
    });
  }
  if (const float* earlier = p.earlier) {
    ForEach<kRows, kVectors>([&](int r, int v) RUNNEL_INLINE_LAMBDA {
      sums[r][v] += hn::LoadU(d, earlier + ((row + r) * kTileVectors + v) * kLanes);
    });
  }
  const int64_t residual_stride = p.residual_stride != 0 ? p.residual_stride : p.c_stride;
  StoreTile<true>(sums, p.epilogue, {row * residual_stride, residual_stride}, p.c,
                  {row * p.c_stride, p.c_stride}, p.columns);
}

template <Precision kPrecision, int kRows, int kVectors>
HWY_NOINLINE void MultiplyTiles(const PanelProduct& p, int64_t row, int64_t end, const float* fetch,
                                int64_t fetch_stride) {
  for (; row < end; row += kRows, fetch += p.depth * fetch_stride) {
    MultiplyTile<kPrecision, kRows, kVectors>(p, row, fetch, fetch_stride);
    if (kRows < kTileRows) break;
  }
}

using TileFunction = void (*)(const PanelProduct&, int64_t, int64_t, const float*, int64_t);

template <Precision kPrecision, int kVectors>
constexpr TileFunction kTilesByRows[kTileRows] = {
    MultiplyTiles<kPrecision, 1, kVectors>, MultiplyTiles<kPrecision, 2, kVectors>,
    MultiplyTiles<kPrecision, 3, kVectors>, MultiplyTiles<kPrecision, 4, kVectors>,
    MultiplyTiles<kPrecision, 5, kVectors>, MultiplyTiles<kPrecision, 6, kVectors>};

template <Precision kWanted, Precision kPrecision = kTargetHas<kWanted> ? kWanted : Precision::kFloat32>
constexpr const TileFunction* kTilesByVectors[] = {kTilesByRows<kPrecision, 1>, kTilesByRows<kPrecision, 2>,
                                                   kTilesByRows<kPrecision, std::min(3, kTileVectors)>,
                                                   kTilesByRows<kPrecision, kTileVectors>};

constexpr const TileFunction* const* kTilesByPrecision[] = {kTilesByVectors<Precision::kFloat32>,
                                                            kTilesByVectors<Precision::kBFloat16>,
                                                            kTilesByVectors<Precision::kInt8>};

template <int kRows>
HWY_INLINE void DotRows(const float* matrix, int64_t row_stride, const float* vector, int64_t depth,
                        float* sums, int64_t sums_stride) {
  constexpr int kVectors = 2;
  const FloatTag d;
  Floats lanes[kRows][kVectors];
  ForEach<kRows, kVectors>([&](int r, int v) RUNNEL_INLINE_LAMBDA { lanes[r][v] = hn::Zero(d); });
  int64_t k = 0;
  for (; k + kVectors * kLanes <= depth; k += kVectors * kLanes) {
    ForEach<kRows, kVectors>([&](int r, int v) RUNNEL_INLINE_LAMBDA {
      const int64_t at = k + v * kLanes;
      lanes[r][v] =
          hn::MulAdd(hn::LoadU(d, matrix + r * row_stride + at), hn::LoadU(d, vector + at), lanes[r][v]);
    });
  }
  for (; k < depth; k += kLanes) {
    const Floats factors = LoadUpTo(vector + k, depth - k);
    ForEach<kRows, 1>([&](int r, int) RUNNEL_INLINE_LAMBDA {
      lanes[r][0] = hn::MulAdd(LoadUpTo(matrix + r * row_stride + k, depth - k), factors, lanes[r][0]);
    });
  }
  ForEach<kRows, 1>([&](int r, int) RUNNEL_INLINE_LAMBDA {
    ForEach<1, kVectors - 1>([&](int, int v) RUNNEL_INLINE_LAMBDA { lanes[r][0] += lanes[r][v + 1]; });
    sums[r * sums_stride] = hn::GetLane(hn::SumOfLanes(d, lanes[r][0]));
  });
}

}  // namespace

PanelFormat Format() {
  return {kLanes,
          kLanes * kTileVectors,
          kTileRows,
          {true, HasInstructionsFor(Precision::kBFloat16), HasInstructionsFor(Precision::kInt8)},
          kCodeOffset};
}

void Multiply(const PanelProduct& p) {
  const TileFunction* tiles =
      kTilesByPrecision[static_cast<size_t>(p.arithmetic.precision)][(p.columns - 1) / kLanes];
  // The tiles share the fetching evenly, so that it never holds them up more than it must.
  const int64_t steps = std::max<int64_t>(p.depth * CeilDiv(p.rows, kTileRows), 1);
  const int64_t fetch_stride =
      p.upcoming_count > 0 ? std::min(kLineFloats, CeilDiv(p.upcoming_count, steps)) : 0;
  const float* fetch = fetch_stride > 0 ? p.upcoming : p.b;
  // A tile of very few rows is slow, so the last two share their rows evenly.
  const int64_t whole_tiles = p.rows / kTileRows - (p.rows > kTileRows && p.rows % kTileRows != 0 ? 1 : 0);
  int64_t row = whole_tiles * kTileRows;
  if (row > 0) tiles[kTileRows - 1](p, 0, row, fetch, fetch_stride);
  for (fetch += whole_tiles * p.depth * fetch_stride; row < p.rows; fetch += p.depth * fetch_stride) {
    const int64_t left = p.rows - row;
    const int64_t rows = left <= kTileRows ? left : (left + 1) / 2;
    tiles[rows - 1](p, row, row + rows, fetch, fetch_stride);
    row += rows;
  }
}

void Dot(const float* matrix, int64_t rows, int64_t row_stride, const float* vector, int64_t depth,
         float* sums, int64_t sums_stride) {
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4)
    DotRows<4>(matrix + row * row_stride, row_stride, vector, depth, sums + row * sums_stride, sums_stride);
  for (; row < rows; ++row)
    DotRows<1>(matrix + row * row_stride, 0, vector, depth, sums + row * sums_stride, 0);
}

void Pack(const float* b, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
          float* panel) {
  const FloatTag d;
  const int64_t width = (columns + kLanes - 1) & -kLanes;
  if (column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t n = 0; n < columns; n += kLanes) {
        hn::StoreU(LoadUpTo(b + k * depth_stride + n, columns - n), d, panel + k * width + n);
      }
    }
    return;
  }
  const int64_t block_depth = depth_stride == 1 ? depth & -4 : 0;
  const int64_t block_columns = columns & -4;
  for (int64_t n = 0; n < block_columns; n += 4) {
    for (int64_t k = 0; k < block_depth; k += 4) {
      Transpose4x4(b + n * column_stride + k, column_stride, panel + k * width + n, width);
    }
  }
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t n = k < block_depth ? block_columns : 0; n < width; ++n) {
      panel[k * width + n] = n < columns ? b[k * depth_stride + n * column_stride] : 0;
    }
  }
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(Format);
HWY_EXPORT(Multiply);
HWY_EXPORT(Dot);
HWY_EXPORT(Pack);

const PanelFormat& NativePanelFormat() {
  static const PanelFormat format = HWY_DYNAMIC_DISPATCH(Format)();
  return format;
}

void MultiplyPanel(const PanelProduct& product) { HWY_DYNAMIC_DISPATCH(Multiply)(product); }

void MultiplyByVector(const float* matrix, int64_t rows, int64_t row_stride, const float* vector,
                      int64_t depth, float* sums, int64_t sums_stride) {
  HWY_DYNAMIC_DISPATCH(Dot)(matrix, rows, row_stride, vector, depth, sums, sums_stride);
}

void PackPanel(const float* b, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
               float* panel) {
  HWY_DYNAMIC_DISPATCH(Pack)(b, depth_stride, column_stride, depth, columns, panel);
}

}  // namespace runnel
#endif
