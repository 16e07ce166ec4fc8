#include "support/op_harness.h"

namespace runnel::test {
namespace {

TEST(Rows, AreUpdatedAndJoined) {
  const Tensor x = I32({3, 1}, {1, 2, 3});
  const Tensor row = I32({1, 1}, {9});
  const Attrs shape{{"shape", PartialShape()}};
  CheckOps({
      {"InplaceSub", {x, I32({1}, {-1}), row}, {}, {I32({3, 1}, {1, 2, -6})}},
      {"InplaceUpdate", {x, I32({1}, {3}), row}, {}, {I32({3, 1}, {9, 2, 3})}},
      {"ScatterNd",
       {I32({2, 1}, {0, 0}), Strings({2}, {"a", "b"}), I32({1}, {1})},
       {},
       {Strings({1}, {"ab"})}},
      {"ParallelConcat", {row, row}, shape, {I32({2, 1}, {9, 9})}},
  });
  CheckOpFailures({
      {"ParallelConcat", {row, x}, shape, "not one row"},
      {"_ParallelConcatUpdate", {x, row}, {{"loc", Int(0)}}, "straight from _ParallelConcatStart"},
      {"_ParallelConcatUpdate", {x.VolatileClone(), row}, {{"loc", Int(3)}}, "not a row"},
  });
}

}  // namespace
}  // namespace runnel::test
