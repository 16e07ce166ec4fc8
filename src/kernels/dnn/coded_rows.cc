#include "kernels/dnn/coded_rows.h"

#include <algorithm>
#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dnn/coded_rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/dnn/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

template <int kRows, int kVectors>
HWY_INLINE void MoveTile(const CodedRows& from, int64_t row, int64_t column, int64_t count,
                         const Epilogue& epilogue, const CodedRows& to) {
  Floats tile[kRows][kVectors];
  WithCoder(from.coding, [&](const auto coder) RUNNEL_INLINE_LAMBDA {
    ForEach<kRows, kVectors>([&](int r, int v) RUNNEL_INLINE_LAMBDA {
      tile[r][v] = coder.Load(from.data, (row + r) * from.stride + column + v * kLanes, count - v * kLanes);
    });
  });
  const TilePlace place = {row * to.stride + column, to.stride};
  StoreTile<true>(tile, epilogue.From(column), place, to.data, place, count);
}

template <int kRows>
HWY_INLINE void MoveFewRows(const CodedRows& from, int64_t row, int64_t columns, const Epilogue& epilogue,
                            const CodedRows& to) {
  constexpr int kVectors = kRows == 1 ? 8 : 2;
  int64_t column = 0;
  for (; column + kVectors * kLanes <= columns; column += kVectors * kLanes)
    MoveTile<kRows, kVectors>(from, row, column, kVectors * kLanes, epilogue, to);
  for (; column < columns; column += kLanes)
    MoveTile<kRows, 1>(from, row, column, std::min(kLanes, columns - column), epilogue, to);
}

}  // namespace

void Move(CodedRows from, int64_t rows, int64_t columns, Epilogue epilogue, CodedRows to) {
  constexpr int kRows = kVectorRegisters / 4;
  int64_t row = 0;
  // Long rows go one by one, since memory is quickest in order.
  for (; row + kRows <= rows && columns < 32 * kLanes; row += kRows)
    MoveFewRows<kRows>(from, row, columns, epilogue, to);
  for (; row < rows; ++row) MoveFewRows<1>(from, row, columns, epilogue, to);
}

// As integers, magnitudes keep their order and a NaN is the largest.
float Largest(const float* values, int64_t count) {
  auto largest = hn::Zero(IntTag());
  for (int64_t at = 0; at < count; at += kLanes)
    largest = hn::Max(largest, hn::BitCast(IntTag(), hn::Abs(LoadUpTo(values + at, count - at))));
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(IntTag(), largest)));
}

void QuantizeRows(CodedRows from, int64_t rows, int64_t columns, CodedRows to) {
  constexpr float kLeastStep = 1e-30F;
  for (int64_t row = 0; row < rows; ++row) {
    const float* const values = from.From(row).floats();
    const float step = std::max(Largest(values, columns) / (kMiddleCode - 1), kLeastStep);
    const Coder<Precision::kInt8> coder({Precision::kInt8, kMiddleCode, step});
    for (int64_t at = 0; at < columns; at += kLanes)
      coder.Store(LoadUpTo(values + at, columns - at), to.data, row * to.stride + at, columns - at);
    std::memcpy(to.From(row, to.stride - int64_t{sizeof step}).data, &step, sizeof step);
  }
}

void SumDown(CodedRows from, int64_t rows, int64_t columns, float* sums) {
  WithCoder(from.coding, [&](const auto coder) RUNNEL_INLINE_LAMBDA {
    for (int64_t column = 0; column < columns; column += kLanes) {
      const int64_t count = columns - column;
      Floats even = Splat(0);
      Floats odd = Splat(0);
      int64_t row = 0;
      for (; row + 2 <= rows; row += 2) {
        even += coder.Load(from.data, row * from.stride + column, count);
        odd += coder.Load(from.data, (row + 1) * from.stride + column, count);
      }
      if (row < rows) even += coder.Load(from.data, row * from.stride + column, count);
      StoreUpTo(even + odd, sums + column, count);
    }
  });
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(Move);
HWY_EXPORT(Largest);
HWY_EXPORT(QuantizeRows);
HWY_EXPORT(SumDown);

void MoveRows(CodedRows from, int64_t rows, int64_t columns, Epilogue epilogue, CodedRows to) {
  const bool is_dense = from.stride == columns && to.stride == columns;
  if (is_dense && epilogue.scale == nullptr && epilogue.bias == nullptr) {
    columns *= rows;
    rows = 1;
  }
  if (rows == 1 && epilogue.IsEmpty() && from.coding == to.coding) {
    std::memmove(to.data, from.data, columns * to.coding.bytes());
    return;
  }
  epilogue.result_coding = to.coding;
  HWY_DYNAMIC_DISPATCH(Move)(from, rows, columns, epilogue, to);
}

void QuantizeEachRow(CodedRows from, int64_t rows, int64_t columns, CodedRows to) {
  HWY_DYNAMIC_DISPATCH(QuantizeRows)(from, rows, columns, to);
}

void SumCodedRows(CodedRows from, int64_t rows, int64_t columns, float* sums) {
  HWY_DYNAMIC_DISPATCH(SumDown)(from, rows, columns, sums);
}

float LargestMagnitude(const float* values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(Largest)(values, count);
}

}  // namespace runnel
#endif
