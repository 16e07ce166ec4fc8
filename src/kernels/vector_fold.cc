#include "kernels/reduce.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vector_fold.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

template <class T, Reduction kReduction>
struct Fold {
  static constexpr hn::ScalableTag<T> d{};
  static constexpr int64_t kLanes = hn::MaxLanes(d);
  using Limits = std::numeric_limits<T>;
  static constexpr T kLeast = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  static constexpr T kGreatest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  using V = hn::Vec<hn::ScalableTag<T>>;

  static HWY_INLINE V Identity() {
    return hn::Set(d, kReduction == Reduction::kSum ? 0 : kReduction == Reduction::kMax ? kLeast : kGreatest);
  }

  static HWY_INLINE V Merge(V a, V b) {
    if constexpr (kReduction == Reduction::kSum) {
      return a + b;
    } else if constexpr (Limits::is_integer) {
      return kReduction == Reduction::kMax ? hn::Max(a, b) : hn::Min(a, b);
    } else {
      return kReduction == Reduction::kMax ? MaxOrNaN(a, b) : MinOrNaN(a, b);
    }
  }

  static HWY_INLINE T MergeLanes(V lanes) {
    if constexpr (kReduction == Reduction::kSum) {
      return hn::GetLane(hn::SumOfLanes(d, lanes));
    } else {
      if constexpr (!Limits::is_integer) {
        if (!hn::AllFalse(d, hn::IsNaN(lanes))) return Limits::quiet_NaN();
      }
      return hn::GetLane(kReduction == Reduction::kMax ? hn::MaxOfLanes(d, lanes) : hn::MinOfLanes(d, lanes));
    }
  }

  // Four chains hide the latency of each step.
  static HWY_INLINE T Row(const T* x, int64_t length) {
    V first = Identity();
    int64_t i = 0;
    if (length >= 4 * kLanes) {
      V second = first;
      V third = first;
      V fourth = first;
      for (; i + 4 * kLanes <= length; i += 4 * kLanes) {
        first = Merge(first, hn::LoadU(d, x + i));
        second = Merge(second, hn::LoadU(d, x + i + kLanes));
        third = Merge(third, hn::LoadU(d, x + i + 2 * kLanes));
        fourth = Merge(fourth, hn::LoadU(d, x + i + 3 * kLanes));
      }
      first = Merge(Merge(first, second), Merge(third, fourth));
    }
    for (; i + kLanes <= length; i += kLanes) first = Merge(first, hn::LoadU(d, x + i));
    if (const int64_t rest = length - i; rest > 0) {
      first = Merge(first, hn::IfThenElse(hn::FirstN(d, rest), LoadFirst(d, x + i, rest), Identity()));
    }
    return MergeLanes(first);
  }

  static void Rows(const void* x, int64_t rows, int64_t length, void* out) {
    for (int64_t row = 0; row < rows; ++row) {
      static_cast<T*>(out)[row] = Row(static_cast<const T*>(x) + row * length, length);
    }
  }
};

template <class T>
FoldLoop FindFoldOf(Reduction reduction) {
  if (reduction == Reduction::kSum) return &Fold<T, Reduction::kSum>::Rows;
  if (reduction == Reduction::kMax) return &Fold<T, Reduction::kMax>::Rows;
  if (reduction == Reduction::kMin) return &Fold<T, Reduction::kMin>::Rows;
  return nullptr;
}

FoldLoop FindFold(Reduction reduction, DType dtype) {
  if (dtype == DType::kInt32) return FindFoldOf<int32_t>(reduction);
  if (dtype == DType::kFloat) return FindFoldOf<float>(reduction);
  return dtype == DType::kDouble ? FindFoldOf<double>(reduction) : nullptr;
}

}  // namespace
}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(FindFold);

FoldLoop FindVectorFold(Reduction reduction, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(FindFold)(reduction, dtype);
}

}  // namespace runnel
#endif
