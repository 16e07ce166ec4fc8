#include "kernels/cast.h"
#include "ops/arguments.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

// The nearest rows that never rise, by pooling adjacent violators.
void IsotonicRegression(KernelContext& c) {
  struct Pool {
    double Mean() const { return sum / count; }
    double sum;
    int64_t count;
  };
  Tensor values = CastTo(DType::kDouble, WithRankAtLeast(c.input(0), 1, "input")).Clone();
  int32_t* segment = c.Allocate(1, values.shape()).mutable_data<int32_t>();
  const int64_t length = values.shape().back();
  for (int64_t first = 0; first < values.elements(); first += length) {
    double* x = values.mutable_data<double>() + first;
    std::vector<Pool> pools;
    for (int64_t i = 0; i < length; ++i) {
      Pool pool{x[i], 1};
      for (; !pools.empty() && pools.back().Mean() < pool.Mean(); pools.pop_back()) {
        pool = {pool.sum + pools.back().sum, pool.count + pools.back().count};
      }
      pools.push_back(pool);
    }
    for (size_t i = 0; i < pools.size(); ++i) {
      x = std::fill_n(x, pools[i].count, pools[i].Mean());
      segment = std::fill_n(segment, pools[i].count, i);
    }
  }
  c.SetOutput(0, CastTo(c.output_dtype(0), values));
}

}  // namespace

void AddIsotonicOps(OpRegistry& ops) {
  ops.Add(
      "IsotonicRegression(input: T) -> (output: output_dtype, segments: int32) where T: type, "
      "output_dtype: type = float => {a}",
      IsotonicRegression);
}

}  // namespace runnel
