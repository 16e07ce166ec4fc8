#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/cast.h"
#include "kernels/plain_loops.h"
#include "ops/arguments.h"
#include "runtime/registry.h"
#include "tensor/complex.h"

namespace runnel {
namespace {

using SummableTypes = Join<Join<NativeFloatTypes, IntegerTypes>, ComplexTypes>;

struct RunningSum {
  using List = SummableTypes;
  static constexpr auto kCombine = kPlus;
  static constexpr int kIdentity = 0;
};

struct RunningProduct {
  using List = SummableTypes;
  static constexpr auto kCombine = kTimes;
  static constexpr int kIdentity = 1;
};

struct RunningLogSumExp {
  using List = NativeFloatTypes;
  static constexpr auto kCombine = [](auto a, auto b) {
    const auto high = kLarger(a, b);
    return std::isinf(high) ? high : high + std::log1p(std::exp(kSmaller(a, b) - high));
  };
  static constexpr float kIdentity = -std::numeric_limits<float>::infinity();
};

template <class Rule>
class Scan : public Kernel {
 public:
  explicit Scan(const KernelSetup& setup)
      : exclusive_(setup.attrs.Bool("exclusive")), reverse_(setup.attrs.Bool("reverse")) {}

  void Run(KernelContext& c) const override {
    const Tensor x = WidenFloat16(c.input(0));
    const int64_t given = ReadScalarIndex(c.input(1), "axis");
    Require(given >= -x.rank() && given < x.rank(), "Expected scan axis in the range [", -x.rank(), ", ",
            x.rank(), "), but got ", given);
    const int axis = NormalizeAxis(given, x.rank());
    const int64_t length = x.dim(axis);
    const int64_t inner = x.shape().Product(axis + 1, x.rank());
    Tensor out(x.dtype(), x.shape());
    const int64_t blocks = x.elements() == 0 ? 0 : x.shape().Product(0, axis);
    ParallelFor(blocks, kPlainElementNs * length * inner, [&](int64_t begin, int64_t end) {
      Dispatch<typename Rule::List>(x.dtype(), [&]<class T>() {
        for (int64_t block = begin; block < end; ++block) {
          const int64_t first = (block * length + (reverse_ ? length - 1 : 0)) * inner;
          ScanBlock(x.data<T>() + first, out.mutable_data<T>() + first, length, inner);
        }
      });
    });
    c.SetOutput(0, CastTo(c.output_dtype(0), out));
  }

 private:
  template <class T>
  void ScanBlock(const T* x, T* out, int64_t length, int64_t inner) const {
    const int64_t step = reverse_ ? -inner : inner;
    for (int64_t i = 0; i < inner; ++i) out[i] = exclusive_ ? T(Rule::kIdentity) : x[i];
    for (int64_t row = 1; row < length; ++row, out += step) {
      const T* terms = x + (exclusive_ ? row - 1 : row) * step;
      for (int64_t i = 0; i < inner; ++i) out[step + i] = static_cast<T>(Rule::kCombine(out[i], terms[i]));
    }
  }

  bool exclusive_;
  bool reverse_;
};

}  // namespace

#define RUNNEL_SCAN(name)                      \
  name "(x: T, axis: Tidx) -> (out: T) where " \
       "exclusive: bool = false, reverse: bool = false, T: type, Tidx: type = int32 => {a}"

void AddScanOps(OpRegistry& ops) {
  ops.Add<Scan<RunningSum>>(RUNNEL_SCAN("Cumsum"));
  ops.Add<Scan<RunningProduct>>(RUNNEL_SCAN("Cumprod"));
  ops.Add<Scan<RunningLogSumExp>>(RUNNEL_SCAN("CumulativeLogsumexp"));
}

}  // namespace runnel
