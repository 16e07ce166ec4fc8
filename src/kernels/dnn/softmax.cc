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

}  // namespace

void FloatSoftmaxRows(SoftmaxKind kind, const float* x, int64_t rows, int64_t classes, float* y) {
  const FloatTag d;
  for (int64_t row = 0; row < rows; ++row, x += classes, y += classes) {
    Floats largest = Splat(-INFINITY);
    for (int64_t i = 0; i < classes; i += kLanes) largest = hn::Max(largest, LoadLogits(x + i, classes - i));
    largest = hn::MaxOfLanes(d, largest);

    Floats sum = hn::Zero(d);
    // A long row is summed in blocks, which loses fewer digits.
    for (int64_t i = 0; i < classes;) {
      Floats block = hn::Zero(d);
      for (const int64_t end = std::min(classes, i + 256 * kLanes); i < end; i += kLanes) {
        const Floats shifted = LoadLogits(x + i, classes - i) - largest;
        const Floats power = KeepNaN(shifted, ExpOfNegative(shifted));
        block += power;
        StoreUpTo(kind == SoftmaxKind::kLog ? shifted : power, y + i, classes - i);
      }
      sum += block;
    }
    sum = hn::SumOfLanes(d, sum);

    const Floats norm = kind == SoftmaxKind::kLog ? Splat(std::log(hn::GetLane(sum))) : Splat(1) / sum;
    for (int64_t i = 0; i < classes; i += kLanes) {
      const Floats value = LoadUpTo(y + i, classes - i);
      StoreUpTo(kind == SoftmaxKind::kLog ? value - norm : value * norm, y + i, classes - i);
    }
  }
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(FloatSoftmaxRows);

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
