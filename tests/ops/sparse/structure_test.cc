#include "support/op_harness.h"

namespace runnel::test {
namespace {

constexpr int64_t kHuge = int64_t{1} << 62;

TEST(Sparse, MergesAndPieces) {
  const Tensor indices = I64({2, 2}, {0, 1, 2, 0});
  const Tensor values = I32({2}, {-7, 8});
  const Tensor shape = I64({2}, {3, 2});
  const Tensor wide = I64({2}, {kHuge, kHuge});
  const Tensor corner = I64({1, 2}, {0, 1});
  CheckOps({
      {"SparseAdd",
       {indices, values, wide, corner, I32({1}, {7}), wide, I32({}, {1})},
       {},
       {I64({1, 2}, {2, 0}), I32({1}, {8}), wide}},
      {"SparseReduceMax", {indices, values, shape, I32({}, {1})}, {}, {I32({3}, {-7, 0, 8})}},
      {"SparseSlice",
       {indices, values, shape, I64({2}, {1, 0}), I64({2}, {INT64_MAX, 1})},
       {},
       {I64({1, 2}, {1, 0}), I32({1}, {8}), I64({2}, {2, 1})}},
      {"SetSize", {indices, values, shape}, {}, {I32({3}, {1, 0, 1})}},
      {"EditDistance",
       {indices, values, shape, indices, I32({2}, {-7, 9}), shape},
       {},
       {F32({3}, {0, 0, 1})}},
  });
  const Tensor small = I64({2}, {2, 2});
  CheckOpFailures({
      {"SparseReduceMax", {indices, values, small, I32({}, {1})}, {}, "out of bounds"},
      {"SparseReduceMax", {indices, values, I64({2}, {1LL << 32, 1LL << 31}), I32({}, {0})}, {}, "overflow"},
      {"SetSize", {indices, values, small}, {{"validate_indices", false}}, "out of bounds"},
      {"EditDistance", {indices, values, small, indices, values, small}, {}, "out of bounds"},
      {"SparseSplit", {I64({}, {0}), indices, values, small}, {{"num_split", Int(2)}}, "out of bounds"},
      {"SerializeManySparse", {indices, values, small}, {}, "out of bounds"},
      {"SparseConcat",
       {indices, indices, values, values, wide, wide},
       {{"concat_dim", Int(0)}, {"N", Int(2)}, {"T", DType::kInt32}},
       "overflow"},
  });
}

TEST(Ragged, Rows) {
  const Tensor values = I32({3}, {1, 2, 3});
  const Attrs one_level = {{"PARAMS_RAGGED_RANK", Int(1)}, {"OUTPUT_RAGGED_RANK", Int(1)}};
  CheckOps({
      {"RaggedGather",
       {I64({3}, {0, 1, 3}), values, I32({2}, {1, 0})},
       one_level,
       {I64({3}, {0, 2, 3}), I32({3}, {2, 3, 1})}},
      {"RaggedRange",
       {I64({}, {INT64_MIN}), I64({}, {INT64_MAX}), I64({}, {INT64_MAX})},
       {},
       {I64({2}, {0, 3}), I64({3}, {INT64_MIN, -1, INT64_MAX - 1})}},
  });
  CheckOpFailures({
      {"RaggedGather", {I64({3}, {0, 9, 3}), values, I32({1}, {0})}, one_level, "Invalid row splits"},
      {"RaggedRange", {I64({}, {0}), I64({2}, {kHuge, kHuge}), I64({}, {1})}, {}, "over all rows"},
  });
}

}  // namespace
}  // namespace runnel::test
