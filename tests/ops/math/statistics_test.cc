// Special integrals and rankings.

#include <cmath>

#include "support/op_harness.h"

namespace runnel::test {
namespace {

TEST(Statistics, Values) {
  CheckOps({
      {"Dawsn", {F64({2}, {1, INFINITY})}, {}, {F64({2}, {0.5380795, 0})}},
      {"Expint", {F64({2}, {1, -1})}, {}, {F64({2}, {1.8951178, NAN})}},
      {"FresnelCos", {F64({2}, {1, -INFINITY})}, {}, {F64({2}, {0.7798934, -0.5})}},
      {"Spence", {F64({2}, {1, 2})}, {}, {F64({2}, {0, -M_PI * M_PI / 12})}},
      {"IsotonicRegression", {F32({3}, {5, 1, 3})}, {}, {F32({3}, {5, 2, 2}), I32({3}, {0, 1, 1})}},
      {"ApproxTopK",
       {F32({3}, {5, 1, 3})},
       {{"k", Int(2)}, {"is_max_k", false}},
       {F32({2}, {1, 3}), I32({2}, {1, 2})}},
  });
}

}  // namespace
}  // namespace runnel::test
