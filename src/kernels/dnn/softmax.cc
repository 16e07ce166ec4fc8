#include "kernels/dnn/softmax.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "tensor/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dnn/softmax.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/dnn/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

// Lanes past the end hold minus infinity, which changes neither a maximum nor a sum of exponentials.
HWY_INLINE Floats LoadLogits(const float* from, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return hn::LoadU(FloatTag(), from);
  return hn::IfThenElse(hn::FirstN(FloatTag(), count), LoadUpTo(from, count), Splat(-INFINITY));
}

// Stores exp(x - largest), or with kLog the difference, and gives the sum of the exponentials in each lane.
HWY_INLINE Floats Exponentiate(SoftmaxKind kind, const float* x, int64_t classes, Floats largest, float* y) {
  Floats sum = Splat(0);
  // A long row is summed in blocks, which loses fewer digits.
  for (int64_t i = 0; i < classes;) {
    Floats block = Splat(0);
    for (const int64_t end = std::min(classes, i + 256 * kLanes); i < end; i += kLanes) {
      const Floats shifted = LoadLogits(x + i, classes - i) - largest;
      const Floats power = ExpOfNegative(shifted);
      block += power;
      StoreUpTo(kind == SoftmaxKind::kLog ? shifted : power, y + i, classes - i);
    }
    sum += block;
  }
  return hn::SumOfLanes(FloatTag(), sum);
}

// Replaces each score by map(score, its position), and gives the largest.
template <class Map>
HWY_INLINE float MapScores(float* scores, int64_t keys, const Map& map) {
  const FloatTag d;
  Floats largest = Splat(-INFINITY);
  for (int64_t i = 0; i < keys; i += kLanes) {
    const Floats score = map(LoadUpTo(scores + i, keys - i), i);
    StoreUpTo(score, scores + i, keys - i);
    largest = hn::Max(largest, HWY_LIKELY(keys - i >= kLanes)
                                   ? score
                                   : hn::IfThenElse(hn::FirstN(d, keys - i), score, largest));
  }
  return hn::GetLane(hn::MaxOfLanes(d, largest));
}

HWY_INLINE float MaskScores(const ScoreMap& map, int64_t row, int64_t keys, float* scores) {
  const Floats factor = Splat(map.factor);
  const bool has_columns = map.mask_has_columns;
  if (map.masking == ScoreMap::Masking::kNone)
    return MapScores(scores, keys,
                     [&](Floats score, int64_t) RUNNEL_INLINE_LAMBDA { return score * factor; });
  if (map.masking == ScoreMap::Masking::kAdded) {
    const float* const terms = static_cast<const float*>(map.mask) + row * map.mask_row_stride;
    return MapScores(scores, keys, [&](Floats score, int64_t i) RUNNEL_INLINE_LAMBDA {
      return hn::MulAdd(score, factor, has_columns ? LoadUpTo(terms + i, keys - i) : Splat(*terms));
    });
  }
  const uint8_t* const flags = static_cast<const uint8_t*>(map.mask) + row * map.mask_row_stride;
  const Floats fill = Splat(map.fill);
  return MapScores(scores, keys, [&](Floats score, int64_t i) RUNNEL_INLINE_LAMBDA {
    const Floats kept = has_columns ? Coder<Precision::kInt8>().Load(flags, i, keys - i) : Splat(*flags);
    return hn::IfThenElse(hn::Eq(kept, Splat(0)), fill, score * factor);
  });
}

}  // namespace

void FloatSoftmaxRows(SoftmaxKind kind, const float* x, int64_t rows, int64_t classes, float* y) {
  const FloatTag d;
  for (int64_t row = 0; row < rows; ++row, x += classes, y += classes) {
    Floats largest = Splat(-INFINITY);
    for (int64_t i = 0; i < classes; i += kLanes) largest = hn::Max(largest, LoadLogits(x + i, classes - i));
    const Floats sum = Exponentiate(kind, x, classes, hn::MaxOfLanes(d, largest), y);
    const Floats norm = kind == SoftmaxKind::kLog ? Splat(std::log(hn::GetLane(sum))) : Splat(1) / sum;
    for (int64_t i = 0; i < classes; i += kLanes) {
      const Floats value = LoadUpTo(y + i, classes - i);
      StoreUpTo(kind == SoftmaxKind::kLog ? value - norm : value * norm, y + i, classes - i);
    }
  }
}

// In two loops, so that no row waits for its own maximum.
void WeighRows(const ScoreMap& map, int64_t rows, int64_t keys, float* scores, float* scales) {
  for (int64_t row = 0; row < rows; ++row) scales[row] = MaskScores(map, row, keys, scores + row * keys);
  for (int64_t row = 0; row < rows; ++row, scores += keys)
    scales[row] =
        1 / hn::GetLane(Exponentiate(SoftmaxKind::kPlain, scores, keys, Splat(scales[row]), scores));
}

std::span<const float> Trim(float limit, std::span<const float> values) {
  const auto are_at_most = [&](const float* from) RUNNEL_INLINE_LAMBDA {
    return hn::AllTrue(FloatTag(), hn::Le(hn::LoadU(FloatTag(), from), Splat(limit)));
  };
  const float* first = values.data();
  const float* end = first + values.size();
  while (end - first >= kLanes && are_at_most(first)) first += kLanes;
  while (first < end && *first <= limit) ++first;
  while (end - first >= kLanes && are_at_most(end - kLanes)) end -= kLanes;
  while (first < end && end[-1] <= limit) --end;
  return {first, end};
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(FloatSoftmaxRows);
HWY_EXPORT(WeighRows);
HWY_EXPORT(Trim);

void WeighScores(const ScoreMap& map, int64_t rows, int64_t keys, float* scores, float* scales) {
  HWY_DYNAMIC_DISPATCH(WeighRows)(map, rows, keys, scores, scales);
}

std::span<const float> TrimAtMost(float limit, std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(Trim)(limit, values);
}

void SoftmaxRows(SoftmaxKind kind, const float* x, int64_t rows, int64_t classes, float* y) {
  HWY_DYNAMIC_DISPATCH(FloatSoftmaxRows)(kind, x, rows, classes, y);
}

namespace {

void SoftmaxRows(SoftmaxKind kind, const double* x, int64_t rows, int64_t classes, double* y) {
  for (int64_t row = 0; row < rows; ++row, x += classes, y += classes) {
    const double largest = *std::max_element(x, x + classes);
    double sum = 0;
    for (int64_t i = 0; i < classes; ++i) {
      const double power = std::exp(x[i] - largest);
      sum += power;
      y[i] = kind == SoftmaxKind::kLog ? x[i] - largest : power;
    }
    const double log_sum = std::log(sum);
    for (int64_t i = 0; i < classes; ++i) y[i] = kind == SoftmaxKind::kLog ? y[i] - log_sum : y[i] / sum;
  }
}

}  // namespace

void Softmax(SoftmaxKind kind, const Tensor& logits, Tensor& out) {
  if (logits.elements() == 0) return;
  const int64_t classes = logits.shape().back();
  Dispatch<NativeFloatTypes>(logits.dtype(), [&]<class T>() {
    const double row_ns = 15 + static_cast<double>(classes) * (std::is_same_v<T, float> ? 0.4 : 6);
    ParallelFor(logits.elements() / classes, row_ns, [&](int64_t begin, int64_t end) {
      SoftmaxRows(kind, logits.data<T>() + begin * classes, end - begin, classes,
                  out.mutable_data<T>() + begin * classes);
    });
  });
}

}  // namespace runnel
#endif
