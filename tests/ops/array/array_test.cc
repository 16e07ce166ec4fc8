#include "base/memory_limit.h"
#include "support/dice.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

Tensor Matrix() { return I32({2, 3}, {1, 2, 3, 4, 5, 6}); }
Tensor Index(int32_t value) { return I32({}, {value}); }
Tensor List(std::initializer_list<int32_t> values) { return I32({std::ssize(values)}, values); }

TEST(Array, RepeatedTextMustFitInTheMemoryLimit) {
  const Tensor text = Strings({}, {std::string(1 << 20, 'x')});
  const Tensor row = text.Reshaped({1});
  const auto repeats = [&](int32_t count) -> std::vector<OpCase> {
    return {{"Fill", {List({count}), text}},
            {"Tile", {row, List({count})}},
            {"BroadcastTo", {row, List({count})}},
            {"PadV2", {row, I32({1, 2}, {0, count - 1}), text}},
            {"GatherV2", {row, Tensor::Zeros(DType::kInt32, {count}), Index(0)}},
            {"GatherNd", {row, Tensor::Zeros(DType::kInt32, {count, 1})}}};
  };
  SetMemoryLimit(MemoryInUse() + (16 << 20));
  for (const OpCase& call : repeats(32))
    EXPECT_TRUE(Fails([&] { RunOp(call.op, call.inputs); }, Code::kResourceExhausted, "--memory-limit"))
        << call.op;
  for (const OpCase& call : repeats(8)) EXPECT_EQ(RunOp(call.op, call.inputs)[0].elements(), 8) << call.op;
  SetMemoryLimit(0);
}

TEST(Array, ShapesAndFills) {
  const Tensor x = Matrix();
  CheckOps({
      {"Shape", {x}, {{"out_type", DType::kInt64}}, {I64({2}, {2, 3})}},
      {"Size", {x}, {}, {Index(6)}},
      {"Reshape", {x, List({-1, 2})}, {}, {x.Reshaped({3, 2})}},
      {"Reshape", {F32({0, 6}, {}), List({0, -1, 2})}, {}, {F32({0, 3, 2}, {})}},
      {"ExpandDims", {x, Index(-1)}, {}, {x.Reshaped({2, 3, 1})}},
      {"Squeeze", {x.Reshaped({1, 6, 1})}, {{"squeeze_dims", IntList({-1})}}, {x.Reshaped({1, 6})}},
      {"Bitcast", {F32({}, {1})}, {{"type", DType::kInt32}}, {Index(0x3f800000)}},
      {"BroadcastGradientArgs", {List({2, 1, 3}), List({4, 3})}, {}, {List({1}), List({0})}},
      {"Fill", {List({2}), Strings({}, {"a"})}, {}, {Strings({2}, {"a", "a"})}},
      {"BroadcastTo", {I32({2, 1}, {1, 2}), List({2, 2})}, {}, {I32({2, 2}, {1, 1, 2, 2})}},
      {"Tile", {I32({1, 2}, {1, 2}), List({2, 2})}, {}, {I32({2, 4}, {1, 2, 1, 2, 1, 2, 1, 2})}},
      {"OneHot", {List({1, -1, 0}), Index(2), Index(7), Index(0)}, {}, {I32({3, 2}, {0, 7, 0, 0, 7, 0})}},
  });
}

TEST(Array, JoinsSplitsAndSlices) {
  const Tensor x = Matrix();
  const Tensor left = I32({2, 1}, {1, 4});
  const Tensor right = I32({2, 2}, {2, 3, 5, 6});
  const Attrs shrink = {{"shrink_axis_mask", Int(2)}, {"ellipsis_mask", Int(1)}};
  CheckOps({
      {"ConcatV2", {left, I32({2, 0}, {}), right, Index(-1)}, {}, {x}},
      {"Pack", {List({1, 4}), List({2, 5}), List({3, 6})}, {{"axis", Int(1)}}, {x}},
      {"Unpack", {x}, {{"num", Int(2)}}, {List({1, 2, 3}), List({4, 5, 6})}},
      {"Split", {Index(1), x}, {{"num_split", Int(3)}}, {left, I32({2, 1}, {2, 5})}},
      {"SplitV", {x, List({1, -1}), Index(1)}, {{"num_split", Int(2)}}, {left, right}},
      {"Slice", {x, List({0, 1}), List({-1, 2})}, {}, {right}},
      {"StridedSlice", {x, List({0, -1}), List({0, 0}), List({1, 1})}, shrink, {List({3, 6})}},
      {"StridedSlice", {x, List({9, 2}), List({-9, -9}), List({-1, -2})}, {}, {I32({2, 2}, {6, 4, 3, 1})}},
      {"StridedSlice", {x, List({1}), List({0}), List({1})}, {}, {I32({0, 3}, {})}},
      {"StridedSliceGrad",
       {List({4}), List({3}), List({0}), List({-2}), List({7, 8})},
       {},
       {List({0, 8, 0, 7})}},
  });
}

TEST(Array, ReorderingAndPadding) {
  const Tensor x = Matrix();
  const Tensor margins = I32({1, 2}, {2, 1});
  const Tensor row = List({1, 2, 3});
  const Tensor image = I32({1, 2, 4, 1}, {1, 2, 3, 4, 5, 6, 7, 8});
  const Tensor blocks = I32({1, 1, 2, 4}, {1, 2, 5, 6, 3, 4, 7, 8});
  const Tensor batch = I32({2, 3}, {0, 1, 3, 0, 2, 0});
  CheckOps({
      {"ReverseV2", {x, List({-1})}, {}, {I32({2, 3}, {3, 2, 1, 6, 5, 4})}},
      {"ReverseSequence", {x, List({2, 0})}, {{"seq_dim", Int(1)}}, {I32({2, 3}, {2, 1, 3, 4, 5, 6})}},
      {"Roll", {row, Index(-4), Index(0)}, {}, {List({2, 3, 1})}},
      {"PadV2", {row, margins, Index(9)}, {}, {List({9, 9, 1, 2, 3, 9})}},
      {"MirrorPad", {row, margins}, {{"mode", Str("REFLECT")}}, {List({3, 2, 1, 2, 3, 2})}},
      {"MirrorPad", {row, margins}, {{"mode", Str("SYMMETRIC")}}, {List({2, 1, 1, 2, 3, 3})}},
      {"MirrorPadGrad", {x.Reshaped({6}), margins}, {{"mode", Str("REFLECT")}}, {List({3, 12, 6})}},
      {"SpaceToDepth", {image}, {{"block_size", Int(2)}}, {blocks}},
      {"DepthToSpace", {blocks}, {{"block_size", Int(2)}}, {image}},
      {"SpaceToBatchND", {row.Reshaped({1, 3}), List({2}), margins}, {}, {batch}},
      {"BatchToSpaceND", {batch, List({2}), margins}, {}, {row.Reshaped({1, 3})}},
      {"MatrixDiag", {List({1, 2})}, {}, {I32({2, 2}, {1, 0, 0, 2})}},
      {"MatrixDiagPartV3", {x, List({1, 2}), Index(9)}, {}, {I32({2, 2}, {9, 3, 2, 6})}},
      {"MatrixBandPart", {x, Index(0), Index(1)}, {}, {I32({2, 3}, {1, 2, 0, 0, 5, 6})}},
  });
}

TEST(Array, TransposeAgreesWithItsDefinition) {
  Dice dice(3);
  for (uint32_t trial = 0; trial < 200; ++trial) {
    Shape shape;
    std::vector<int32_t> order;
    for (int64_t rank = dice.Between(0, 7); rank > 0 && shape.elements() < 2000; --rank) {
      order.insert(order.begin() + dice.Between(0, shape.rank()), shape.rank());
      shape.Append(dice.Pick({1, 2, 3, 4, 37}));
    }
    const Tensor x = Noise(shape, trial);
    Shape permuted;
    for (const int32_t axis : order) permuted.Append(shape[axis]);
    Tensor expected(DType::kFloat, permuted);
    for (int64_t i = 0; i < x.elements(); ++i) {
      int64_t target = 0;
      for (const int32_t axis : order) {
        target = target * shape[axis] + i / shape.Product(axis + 1, x.rank()) % shape[axis];
      }
      expected.mutable_data<float>()[target] = x.data<float>()[i];
    }
    ASSERT_TRUE(TensorsMatch(RunOp("Transpose", {x, Tensor::Vector(order)})[0], expected, 0));
  }
}

TEST(Array, GathersScattersAndSearches) {
  const Tensor x = Matrix();
  const Tensor twice = I32({2, 1}, {2, 2});
  CheckOps({
      {"GatherV2", {x, List({2, 0}), Index(1)}, {}, {I32({2, 2}, {3, 1, 6, 4})}},
      {"GatherV2", {x, List({2, 0}), Index(1)}, {{"batch_dims", Int(1)}}, {List({3, 4})}},
      {"GatherNd", {x, I32({2, 2}, {1, 1, 0, 2})}, {}, {List({5, 3})}},
      {"GatherNd", {x, List({0, 3})}, {{"bad_indices_policy", Str("IGNORE")}}, {Index(0)}},
      {"ScatterNd", {twice, List({4, 5}), List({3})}, {}, {List({0, 0, 9})}},
      {"TensorScatterSub", {List({1, 2, 3}), twice, List({4, 5})}, {}, {List({1, 2, -6})}},
      {"DynamicPartition",
       {List({7, 8, 9}), List({1, 0, 1})},
       {{"num_partitions", Int(2)}},
       {List({8}), List({7, 9})}},
      {"DynamicStitch", {List({1, 0}), List({1}), List({7, 8}), List({9})}, {}, {List({8, 9})}},
      {"Where", {Bools({2, 2}, {false, true, true, false})}, {}, {I64({2, 2}, {0, 1, 1, 0})}},
      {"UniqueWithCounts",
       {Strings({3}, {"b", "a", "b"})},
       {},
       {Strings({2}, {"b", "a"}), List({0, 1, 0}), List({2, 1})}},
      {"ListDiff", {List({5, 6, 7}), List({6})}, {}, {List({5, 7}), List({0, 2})}},
  });
}

TEST(Array, BadArguments) {
  const Tensor x = Matrix();
  constexpr int64_t kHuge = int64_t{1} << 62;
  CheckOpFailures({
      {"Reshape", {x, List({4})}, {}, "[2,3] cannot become [4]"},
      {"Reshape", {x, List({-1, -1})}, {}, "Only one input size may be -1"},
      {"Squeeze", {x}, {{"squeeze_dims", IntList({0})}}, "Can not squeeze"},
      {"Shape", {F32({kHuge, 0}, {})}, {}, "does not fit in int32"},
      {"Fill", {I64({1}, {kHuge}), Index(1)}, {}, "", Code::kResourceExhausted},
      {"Tile", {x, List({1})}, {}, "vector of length 2"},
      {"ConcatV2", {x, x.Reshaped({3, 2}), Index(0)}, {}, "Dimension 1 in both shapes"},
      {"Split", {Index(1), x}, {{"num_split", Int(2)}}, "evenly divide"},
      {"SplitV", {x, I64({2}, {kHuge, kHuge}), Index(1)}, {{"num_split", Int(2)}}, "must sum to 3"},
      {"Slice", {x, List({0, 2}), List({1, 2})}, {}, "Expected size[1] in [0, 1]"},
      {"StridedSlice", {x, List({2}), List({3}), List({1})}, {{"shrink_axis_mask", Int(1)}}, "out of bounds"},
      {"Transpose", {x, List({1, 1})}, {}, "0 is missing"},
      {"Pad", {List({1}), I64({1, 2}, {kHuge, kHuge})}, {}, "overflow"},
      {"MirrorPad", {List({1}), I32({1, 2}, {1, 0})}, {{"mode", Str("REFLECT")}}, "less than the dimension"},
      {"GatherV2", {x, List({0, 2}), Index(0)}, {}, "indices[1] = 2 is not in [0, 2)"},
      {"ScatterNd", {I32({1, 1}, {-1}), List({1}), List({3})}, {}, "does not index into"},
      {"DynamicStitch", {List({-1}), List({1})}, {}, "out of range"},
  });
}

}  // namespace
}  // namespace runnel::test
