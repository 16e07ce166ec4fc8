#include "kernels/vector_moves.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vector_moves.cc"
#include <hwy/foreach_target.h>

#include "kernels/dnn/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

void Select(const bool* flags, const float* a, bool a_repeats, const float* b, bool b_repeats, float* out,
            int64_t count) {
  constexpr FloatTag d;
  constexpr hn::RebindToSigned<FloatTag> integers;
  constexpr hn::Rebind<uint8_t, FloatTag> bytes;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto wide = hn::PromoteTo(integers, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(flags + i)));
    const Floats yes = a_repeats ? Splat(*a) : hn::LoadU(d, a + i);
    const Floats no = b_repeats ? Splat(*b) : hn::LoadU(d, b + i);
    hn::StoreU(hn::IfThenElse(hn::RebindMask(d, hn::Eq(wide, hn::Zero(integers))), no, yes), d, out + i);
  }
  for (; i < count; ++i) out[i] = flags[i] ? a[a_repeats ? 0 : i] : b[b_repeats ? 0 : i];
}

// Between the pixels and the planes of a colour image. These return how many pixels they have done.
constexpr int64_t kColours = 3;

int64_t SeparateColours(const float* pixels, float* planes, int64_t stride, int64_t count) {
  constexpr FloatTag d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  int64_t i = 0;
  for (Floats red, green, blue; i + kLanes <= count; i += kLanes) {
    hn::LoadInterleaved3(d, pixels + kColours * i, red, green, blue);
    hn::StoreU(red, d, planes + i);
    hn::StoreU(green, d, planes + stride + i);
    hn::StoreU(blue, d, planes + 2 * stride + i);
  }
  return i;
}

int64_t MergeColours(const float* planes, int64_t stride, float* pixels, int64_t count) {
  constexpr FloatTag d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    hn::StoreInterleaved3(hn::LoadU(d, planes + i), hn::LoadU(d, planes + stride + i),
                          hn::LoadU(d, planes + 2 * stride + i), d, pixels + kColours * i);
  }
  return i;
}

// Bands of 16 rows fill whole cache lines of the result.
void Transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
               int64_t columns) {
  if (columns == kColours && from_stride == kColours) {
    const int64_t done = SeparateColours(from, to, to_stride, rows);
    from += done * kColours;
    to += done;
    rows -= done;
  } else if (rows == kColours && to_stride == kColours) {
    const int64_t done = MergeColours(from, from_stride, to, columns);
    from += done;
    to += done * kColours;
    columns -= done;
  }
  // A band of rows stays in the first-level cache. The longer it is, the longer are the runs that are
  // written.
  const int64_t band_rows =
      std::clamp<int64_t>(512 / std::max<int64_t>(std::abs(from_stride), 1), 1, 16) * 16;
  constexpr int64_t kBlock = 4;
  const int64_t block_rows = rows - rows % kBlock;
  const int64_t block_columns = columns - columns % kBlock;
  for (int64_t band = 0; band < block_rows; band += band_rows) {
    for (int64_t column = 0; column < block_columns; column += kBlock) {
      for (int64_t row = band; row < std::min(band + band_rows, block_rows); row += kBlock) {
        Transpose4x4(from + row * from_stride + column, from_stride, to + column * to_stride + row,
                     to_stride);
      }
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row < block_rows ? block_columns : 0; column < columns; ++column) {
      to[column * to_stride + row] = from[row * from_stride + column];
    }
  }
}

// The compiler vectorises this for each target, and so keeps the language's own conversions.
template <class From, class To, class Through = To>
void Convert(const void* from, void* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    static_cast<To*>(to)[i] = static_cast<To>(static_cast<Through>(static_cast<const From*>(from)[i]));
  }
}

void WidenBFloat16(const void* from, void* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    static_cast<float*>(to)[i] = BFloat16BitsToFloat(static_cast<const uint16_t*>(from)[i]);
  }
}

void NarrowToBFloat16(const void* from, void* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    static_cast<uint16_t*>(to)[i] = FloatToBFloat16Bits(static_cast<const float*>(from)[i]);
  }
}

// Where the processor does not convert halves, Highway's stand-in neither rounds nor keeps NaN.
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
constexpr UnaryLoop kWidenHalf = nullptr;
constexpr UnaryLoop kNarrowToHalf = nullptr;
#else
constexpr hn::Rebind<hwy::float16_t, FloatTag> kHalves;
constexpr int64_t kHalfLanes = hn::MaxLanes(kHalves);

void WidenHalf(const void* from, void* to, int64_t count) {
  auto* y = static_cast<float*>(to);
  int64_t i = 0;
  for (; i + kHalfLanes <= count; i += kHalfLanes) {
    const auto halves = hn::LoadU(kHalves, static_cast<const hwy::float16_t*>(from) + i);
    hn::StoreU(hn::PromoteTo(FloatTag(), halves), FloatTag(), y + i);
  }
  for (; i < count; ++i) y[i] = static_cast<const Half*>(from)[i];
}

void NarrowToHalf(const void* from, void* to, int64_t count) {
  const auto* x = static_cast<const float*>(from);
  int64_t i = 0;
  for (; i + kHalfLanes <= count; i += kHalfLanes) {
    hn::StoreU(hn::DemoteTo(kHalves, hn::LoadU(FloatTag(), x + i)), kHalves,
               static_cast<hwy::float16_t*>(to) + i);
  }
  for (; i < count; ++i) static_cast<Half*>(to)[i] = Half(x[i]);
}

constexpr UnaryLoop kWidenHalf = &WidenHalf;
constexpr UnaryLoop kNarrowToHalf = &NarrowToHalf;
#endif

UnaryLoop FindCast(DType from, DType to) {
  if (to == DType::kFloat) {
    if (from == DType::kUInt8 || from == DType::kBool) return &Convert<uint8_t, float>;
    if (from == DType::kInt32) return &Convert<int32_t, float>;
    if (from == DType::kDouble) return &Convert<double, float>;
    if (from == DType::kHalf) return kWidenHalf;
    if (from == DType::kBFloat16) return &WidenBFloat16;
  } else if (from == DType::kFloat) {
    if (to == DType::kInt32) return &Convert<float, int32_t>;
    if (to == DType::kDouble) return &Convert<float, double>;
    if (to == DType::kUInt8) return &Convert<float, uint8_t, int32_t>;
    if (to == DType::kHalf) return kNarrowToHalf;
    if (to == DType::kBFloat16) return &NarrowToBFloat16;
  }
  return nullptr;
}

}  // namespace
}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(Select);
HWY_EXPORT(Transpose);
HWY_EXPORT(FindCast);

void SelectWords(const bool* flags, const void* a, bool a_repeats, const void* b, bool b_repeats, void* out,
                 int64_t count) {
  const auto select = HWY_DYNAMIC_DISPATCH(Select);
  select(flags, static_cast<const float*>(a), a_repeats, static_cast<const float*>(b), b_repeats,
         static_cast<float*>(out), count);
}

void TransposeWords(const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t rows,
                    int64_t columns) {
  const auto transpose = HWY_DYNAMIC_DISPATCH(Transpose);
  transpose(static_cast<const float*>(from), from_stride, static_cast<float*>(to), to_stride, rows, columns);
}

UnaryLoop FindVectorCast(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(FindCast)(from, to); }

}  // namespace runnel
#endif
