#include "support/op_harness.h"

namespace runnel::test {
namespace {

TEST(Sparse, Tensors) {
  const Tensor indices = I64({2, 2}, {0, 1, 2, 0});
  const Tensor swapped = I64({2, 2}, {2, 0, 0, 1});
  const Tensor shape = I64({2}, {3, 2});
  const Tensor values = I32({2}, {7, 8});
  const Tensor padding = I32({}, {-1});
  CheckOps({
      {"SparseToDense", {indices, shape, values, padding}, {}, {I32({3, 2}, {-1, 7, -1, -1, 8, -1})}},
      {"SparseReorder", {swapped, values, shape}, {}, {indices, I32({2}, {8, 7})}},
      {"SparseReshape",
       {indices, shape, I64({2}, {-1, 3})},
       {},
       {I64({2, 2}, {0, 1, 1, 1}), I64({2}, {2, 3})}},
      {"SparseFillEmptyRows",
       {swapped, values, shape, padding},
       {},
       {I64({3, 2}, {0, 1, 1, 0, 2, 0}), I32({3}, {8, -1, 7}), Bools({3}, {false, true, false}),
        I64({2}, {2, 0})}},
      {"SparseFillEmptyRowsGrad", {I64({1}, {2}), F32({3}, {1, 2, 4})}, {}, {F32({1}, {4}), F32({}, {3})}},
  });
  CheckOpFailures({
      {"SparseToDense", {swapped, shape, values, padding}, {}, "out of order"},
      {"SparseToDense",
       {indices, I64({2}, {2, 2}), values, padding},
       {},
       "indices[1] = [2,0] is out of bounds"},
      {"SparseReorder", {indices, I32({1}, {1}), shape}, {}, "one for each index"},
      {"SparseReshape", {indices, shape, I64({2}, {-1, 4})}, {}, "requires a multiple of 4"},
      {"SparseFillEmptyRows", {indices, values, I64({2}, {2, 2}), padding}, {}, "2 is not in [0, 2)"},
  });
}

TEST(Sparse, Arithmetic) {
  const Tensor at = I64({2, 2}, {0, 1, 2, 0});
  const Tensor values = F32({2}, {2, 3});
  const Tensor shape = I64({2}, {3, 2});
  const Tensor column = F32({2, 1}, {10, 100});
  CheckOps({
      {"SparseTensorDenseMatMul", {at, values, shape, column}, {}, {F32({3, 1}, {200, 0, 30})}},
      {"SparseDenseCwiseMul", {at, values, shape, F32({2}, {10, 100})}, {}, {F32({2}, {200, 30})}},
      {"SparseReduceSum", {at, values, shape, I32({}, {0})}, {}, {F32({2}, {3, 2})}},
  });
  CheckOpFailures({
      {"SparseTensorDenseMatMul", {at, values, I64({2}, {2, 2}), column}, {}, "out of bounds"},
      {"SparseTensorDenseAdd", {at, values, shape, column}, {}, "same shape"},
      {"SparseDenseCwiseDiv", {at, values, shape, column}, {}, "incompatible shapes"},
  });
}

TEST(Sparse, RaggedToDense) {
  const std::string op = "RaggedTensorToTensor";
  const Attrs by_splits = {{"row_partition_types", StringList({"ROW_SPLITS"})}};
  const Attrs by_ids = {{"row_partition_types", StringList({"FIRST_DIM_SIZE", "VALUE_ROWIDS"})}};
  const Tensor any = I64({}, {-1});
  const Tensor values = Strings({3}, {"a", "b", "c"});
  const Tensor gap = Strings({}, {"-"});
  const Tensor splits = I64({4}, {0, 2, 2, 3});
  const Tensor ids = I64({3}, {0, 0, 2});
  const Tensor dense = Strings({3, 2}, {"a", "b", "-", "-", "c", "-"});
  CheckOps({
      {op, {any, values, gap, splits}, by_splits, {dense}},
      {op, {any, values, gap, I64({}, {3}), ids}, by_ids, {dense}},
      {op, {I64({2}, {2, 1}), values, gap, splits}, by_splits, {Strings({2, 1}, {"a", "-"})}},
  });
  CheckOpFailures({
      {op, {any, values, gap, I64({2}, {0, 4})}, by_splits, "Invalid row splits"},
      {op, {any, values, gap, I64({}, {2}), ids}, by_ids, "Invalid value row ids"},
  });
}

}  // namespace
}  // namespace runnel::test
