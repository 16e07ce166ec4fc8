#include <google/protobuf/text_format.h>

#include "ops/io/text.h"
#include "proto/example.pb.h"
#include "support/op_harness.h"

namespace runnel::test {
namespace {

std::string Example(const std::string& key, const std::string& feature) {
  proto::Example example;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
      Cat("features { feature { key: '", key, "' value { ", feature, " } } }"), &example));
  return example.SerializeAsString();
}

// For ParseExampleV2 with feature "a", of int64, as one dense feature.
Attrs DenseAttrs(std::vector<int64_t> shape) {
  return {{"num_sparse", Int(0)},
          {"sparse_types", TypeList({})},
          {"ragged_value_types", TypeList({})},
          {"ragged_split_types", TypeList({})},
          {"dense_shapes", AttrList{.shapes = {PartialShape(std::move(shape))}}}};
}

std::vector<Tensor> DenseInputs(const Tensor& records, const Tensor& fallback) {
  const Tensor none = Strings({0}, {});
  return {records, none, none, Strings({1}, {"a"}), none, fallback};
}

TEST(ExampleOps, ParsesDenseFeatures) {
  const std::string pair = Example("a", "int64_list { value: [1, 2] }");
  const std::string four = Example("a", "int64_list { value: [3, 4, 5, 6] }");
  const Tensor required = I64({0}, {});
  const char* op = "ParseExampleV2";
  CheckOps({
      {op,
       DenseInputs(Strings({2}, {"", pair}), I64({2}, {8, 9})),
       DenseAttrs({2}),
       {I64({2, 2}, {8, 9, 1, 2})}},
      {op, DenseInputs(Text(four + pair), required), DenseAttrs({2}), {I64({2}, {1, 2})}},
      {op, DenseInputs(Strings({0}, {}), required), DenseAttrs({2}), {I64({0, 2}, {})}},
      {op,
       DenseInputs(Strings({2}, {pair, four}), I64({}, {-1})),
       DenseAttrs({-1, 2}),
       {I64({2, 2, 2}, {1, 2, -1, -1, 3, 4, 5, 6})}},
  });
  CheckOpFailures({
      {op, DenseInputs(Strings({2}, {pair, ""}), required), DenseAttrs({2}),
       "Example 1, Feature: a (data type: int64) is required"},
      {op, DenseInputs(Text(four), required), DenseAttrs({2}), "values size: 4 but output shape: [2]"},
      {op, DenseInputs(Text(four), I64({}, {0})), DenseAttrs({-1, 3}), "not a multiple of stride length"},
      {op, DenseInputs(Text(pair), I64({1}, {0})), DenseAttrs({2}),
       "the default of feature 'a' has shape [1]"},
      {op, DenseInputs(Text(pair), F32({0}, {})), DenseAttrs({2}),
       "Expected type: float, but it holds int64"},
      {op, DenseInputs(Text(pair.substr(0, 5)), required), DenseAttrs({2}), "not a serialised tf.Example"},
  });
}

TEST(ExampleOps, ParsesSparseAndRaggedFeatures) {
  const Tensor records = Strings({3}, {Example("a", "bytes_list { value: ['x', 'y'] }"), Example("b", ""),
                                       Example("a", "bytes_list { value: 'z' }")});
  const Tensor none = Strings({0}, {});
  const Tensor key = Strings({1}, {"a"});
  const Tensor values = Strings({3}, {"x", "y", "z"});
  CheckOps({{"ParseExampleV2",
             {records, none, key, none, key},
             {{"num_sparse", Int(1)},
              {"sparse_types", TypeList({DType::kString})},
              {"Tdense", TypeList({})},
              {"ragged_value_types", TypeList({DType::kString})},
              {"ragged_split_types", TypeList({DType::kInt32})},
              {"dense_shapes", AttrList()}},
             {I64({3, 2}, {0, 0, 0, 1, 2, 0}), values, I64({2}, {3, 2}), values, I32({4}, {0, 2, 2, 3})}}});
}

TEST(CheckpointOps, SaveMergeAndRestore) {
  const TemporaryFolder folder;
  const Tensor name = Strings({1}, {"w"});
  const Tensor prefix = Text(folder / "model");
  RunOp("SaveV2", {Text(folder / "t/0"), name, Strings({1}, {"3 0,2"}), F32({2}, {1, 2})});
  RunOp("SaveV2", {Text(folder / "t/1"), name, Strings({1}, {"3 2,1"}), F32({1}, {3})});
  RunOp("MergeV2Checkpoints", {Strings({2}, {folder / "t/0", folder / "t/1"}), prefix});
  const Attrs floats = {{"dtypes", TypeList({DType::kFloat})}};
  CheckOps({
      {"RestoreV2", {prefix, name, Strings({1}, {"3 1,2"})}, floats, {F32({2}, {2, 3})}},
      {"Restore", {prefix, name}, {{"dt", DType::kFloat}}, {F32({3}, {1, 2, 3})}},
      {"ShardedFilename", {Text("m"), I32({}, {3}), I32({}, {12})}, {}, {Text("m-00003-of-00012")}},
      {"ShardedFilespec", {Text("m"), I32({}, {2})}, {}, {Text(Cat("m-", "?????", "-of-00002"))}},
  });
  CheckOpFailures({
      {"Restore", {prefix, name}, {{"dt", DType::kInt32}}, "as float, not int32"},
      {"RestoreV2", {prefix, name, Strings({0}, {})}, floats, "0 slices"},
      {"RestoreV2", {Text(folder / "none"), name, Text("")}, floats, "no checkpoint", Code::kNotFound},
      {"SaveV2", {prefix, name, Strings({1}, {"3 0,2"}), F32({1}, {1})}, {}, "has shape [2]"},
  });
}

TEST(FileOps, WriteThenRead) {
  const TemporaryFolder folder;
  const Tensor path = Text(folder / "new/folder/file");
  const Tensor bytes = RunOp("SerializeTensor", {I32({2}, {0, 7})}).at(0);
  RunOp("WriteFile", {path, bytes});
  CheckOps({{"ReadFile", {path}, {}, {bytes}},
            {"ParseTensor", {bytes}, {{"out_type", DType::kInt32}}, {I32({2}, {0, 7})}}});
  CheckOpFailures({
      {"ReadFile", {Text(folder / "none")}, {}, "none", Code::kNotFound},
      {"WriteFile", {Text(folder.path()), bytes}, {}, "directory", Code::kFailedPrecondition},
      {"ParseTensor", {bytes}, {{"out_type", DType::kFloat}}, "out_type"},
  });
}

}  // namespace
}  // namespace runnel::test
