// Each op gives on the GPU what the host's kernel gives, errors included.
#include <cmath>

#include "gpu/harness.h"
#include "support/dice.h"

namespace runnel::test {
namespace {

struct Row {
  std::string op;
  std::vector<Tensor> inputs;
  Attrs attrs = {};
  // Which inputs are fed. The others are constants.
  uint32_t fed = 1;
  int outputs = 1;
};

Tensor Ints(std::initializer_list<int32_t> values) { return I32({std::ssize(values)}, values); }
Tensor Axis(int32_t axis) { return I32({}, {axis}); }
Tensor As(DType dtype, const Tensor& x) { return RunOp("Cast", {x}, {{"DstT", dtype}})[0]; }
Tensor Whole(const Shape& shape, uint32_t seed, DType dtype = DType::kInt32) {
  return As(dtype, RunOp("Mul", {RunOp("Abs", {Noise(shape, seed)})[0], F32({}, {9})})[0]);
}

// A view alone is not worth a GPU, so each result goes through a selection that keeps it.
std::vector<Tensor> Build(const Row& row, GraphBuilder& g) {
  std::vector<Tensor> feeds;
  std::vector<Endpoint> inputs;
  for (const Tensor& input : row.inputs)
    inputs.push_back((row.fed >> inputs.size() & 1) != 0 ? g.Feed(feeds.emplace_back(input))
                                                         : g.Constant(input));
  Node* node = g.Op(row.op, inputs, row.attrs).node;
  for (int port = 0; port < row.outputs; ++port)
    g.Fetch(g.Op("SelectV2", {g.Constant(Bools({}, {true})), {node, port}, {node, port}}));
  return feeds;
}

// It returns whether the GPU ran it.
bool Compare(const Row& row) {
  GraphBuilder g;
  const std::vector<Tensor> feeds = Build(row, g);
  const OnGpu split(g);
  std::vector<Tensor> expected;
  std::vector<Tensor> actual;
  const Status on_host = Capture([&] { expected = g.Run(); });
  const Status on_gpu = Capture([&] { actual = split.Run(feeds); });
  EXPECT_EQ(on_gpu.code(), on_host.code()) << on_gpu << on_host;
  for (size_t port = 0; port < std::min(expected.size(), actual.size()); ++port)
    EXPECT_TRUE(
        TensorsMatch(actual[port], expected[port], expected[port].dtype() == DType::kHalf ? 1e-2 : 3e-5));
  return split.stayed.empty() && split.gpu->runs == 1;
}

void CheckRows(const std::vector<Row>& rows) {
  for (const Row& row : rows) {
    SCOPED_TRACE(Cat("row ", &row - rows.data(), ", ", row.op));
    EXPECT_TRUE(Compare(row));
  }
}

Attrs Sliding(std::initializer_list<int64_t> strides, const char* padding, Attrs more = {}) {
  more.Set("strides", IntList(strides));
  more.Set("padding", Str(padding));
  return more;
}

std::vector<Row> ElementwiseRows() {
  const Tensor edges =
      F32({14}, {0, -0.0F, NAN, INFINITY, -INFINITY, 1, -1, 0.5, 2.5, -3.5, 7, 80, -80, 1e-4});
  const Tensor column = edges.Reshaped({14, 1});
  std::vector<Row> rows;
  for (const char* op :
       {"Neg",  "Abs",   "Relu",      "Relu6",     "Floor",      "Ceil",    "Round",    "Rint",
        "Sqrt", "Rsqrt", "Exp",       "Expm1",     "Log",        "Log1p",   "Tanh",     "Erf",
        "Erfc", "Sin",   "Cos",       "Square",    "Reciprocal", "Sigmoid", "Softplus", "Softsign",
        "Elu",  "Selu",  "LeakyRelu", "ZerosLike", "OnesLike"})
    rows.push_back({op, {edges}});
  for (const char* op :
       {"AddV2", "Sub", "Mul", "RealDiv", "DivNoNan", "Pow", "Minimum", "Maximum", "SquaredDifference",
        "Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual"})
    rows.push_back({op, {column, edges}, {}, 3});
  for (const DType dtype : {DType::kInt32, DType::kInt64, DType::kUInt8, DType::kHalf}) {
    for (const char* op : {"AddV2", "Sub", "Mul", "Maximum", "Less"})
      rows.push_back({op, {Whole({3, 8}, 1, dtype), Whole({}, 2, dtype)}});
    for (const DType to : {DType::kFloat, DType::kBool, DType::kInt64})
      rows.push_back({"Cast", {Whole({9}, 1, dtype)}, {{"DstT", to}}});
  }
  const Tensor image = Noise({2, 3, 4, 3}, 1);
  const Tensor three = F32({3}, {0.5, 1, 2});
  const Tensor choices = Bools({2}, {true, false});
  rows.insert(rows.end(),
              {{"LogicalAnd", {choices, choices.Reshaped({2, 1})}},
               {"LogicalOr", {choices, choices.Reshaped({2, 1})}},
               {"LogicalNot", {choices}},
               {"Select", {choices, image, Noise(image.shape(), 2)}},
               {"SelectV2", {choices, Noise({3, 1}, 1), F32({}, {4})}},
               {"AddN", {three, three, Noise({3}, 1)}},
               {"ClipByValue", {edges, F32({}, {-1}), F32({}, {2})}},
               {"BiasAdd", {image, three}},
               {"BiasAdd", {image, three}, {{"data_format", Str("NCHW")}}, 3},
               {"FusedBatchNormV3", {image, three, three, three, three}, {{"is_training", false}}, 3},
               {"FusedBatchNormV3",
                {image, three, three, three, three},
                {{"is_training", false}, {"data_format", Str("NCHW")}}}});
  return rows;
}

std::vector<Row> ReductionRows() {
  std::vector<Row> rows;
  const Tensor x = Noise({3, 5, 8}, 1);
  for (const char* op : {"Sum", "Mean", "Prod", "Min", "Max"}) {
    rows.push_back({op, {x, Ints({0, -1})}, {{"keep_dims", true}}});
    rows.push_back({op, {F32({2, 2}, {1, NAN, 3, -INFINITY}), Axis(1)}});
  }
  const Tensor ties = F32({3, 4}, {1, 5, 5, 1, 2, NAN, 3, 0, -INFINITY, -INFINITY, -INFINITY, -INFINITY});
  rows.insert(rows.end(), {{"Sum", {x, Ints({})}},
                           {"Sum", {Whole({4, 6}, 1), Axis(0)}},
                           {"Mean", {Noise({300, 400}, 1), Ints({0, 1})}},
                           {"Max", {Noise({9000, 5}, 1), Axis(0)}},
                           {"Mean", {Noise({70, 2, 131}, 1), Ints({0, 2})}},
                           {"Mean", {As(DType::kHalf, Noise({2, 9000}, 1)), Axis(1)}},
                           {"Any", {Whole({4, 2}, 1, DType::kBool), Axis(1)}},
                           {"All", {Whole({4, 2}, 1, DType::kBool), Axis(1)}},
                           {"ArgMax", {ties, Axis(1)}},
                           {"ArgMin", {ties, Axis(-1)}, {{"output_type", DType::kInt32}}},
                           {"ArgMax", {Whole({40, 3}, 1), Axis(0)}},
                           {"Softmax", {x}},
                           {"Softmax", {ties}},
                           {"LogSoftmax", {x}}});
  return rows;
}

std::vector<Row> ProductRows() {
  const auto einsum = [](const char* equation, const Shape& a, const Shape& b) {
    return Row{"Einsum", {Noise(a, 1), Noise(b, 2)}, {{"equation", Str(equation)}}, 3};
  };
  return {{"MatMul", {Noise({3, 5}, 1), Noise({5, 4}, 2)}},
          {"MatMul", {Noise({5, 3}, 1), Noise({4, 5}, 2)}, {{"transpose_a", true}, {"transpose_b", true}}, 3},
          {"MatMul", {As(DType::kHalf, Noise({8, 16}, 1)), As(DType::kHalf, Noise({16, 8}, 2))}},
          {"BatchMatMul", {Noise({2, 3, 5}, 1), Noise({2, 5, 1}, 2)}},
          {"BatchMatMulV2", {Noise({2, 5, 3}, 1), Noise({5, 4}, 2)}, {{"adj_x", true}}},
          {"BatchMatMulV2", {Noise({3, 5}, 1), Noise({2, 4, 5}, 2)}, {{"adj_y", true}}, 3},
          {"BatchMatMulV2", {Noise({2, 1, 8, 8}, 1), Noise({3, 8, 16}, 2)}, {}, 3},
          {"BatchMatMulV2", {Noise({2, 1, 3, 5}, 1), Noise({3, 5, 3}, 2)}, {}, 3},
          einsum("btnh,bsnh->bnts", {2, 3, 4, 8}, {2, 5, 4, 8}),
          einsum("bnts,bsnh->btnh", {2, 4, 3, 5}, {2, 5, 4, 8}),
          einsum("abc,cde->abde", {2, 3, 4}, {4, 5, 6}),
          einsum("abc,cde->daeb", {2, 3, 4}, {4, 5, 6}),
          einsum("...ij,...jk->...ki", {2, 1, 3, 4}, {5, 4, 2}),
          einsum("ii,jk->ij", {3, 3}, {4, 5}),
          einsum("i,i->", {7}, {7}),
          einsum("i,i->i", {7}, {7})};
}

std::vector<Row> ImageRows() {
  const Tensor image = Noise({2, 8, 9, 4}, 1);
  const Attrs first{{"data_format", Str("NCHW")}};
  const auto window = [](std::initializer_list<int64_t> size, Attrs more = {}) {
    more.Set("ksize", IntList(size));
    return more;
  };
  return {{"Conv2D", {image, Noise({3, 3, 4, 5}, 2)}, Sliding({1, 2, 2, 1}, "SAME")},
          {"Conv2D", {image, Noise({1, 1, 4, 8}, 2)}, Sliding({1, 1, 1, 1}, "VALID"), 3},
          {"Conv2D",
           {image, Noise({2, 3, 2, 6}, 2)},
           Sliding({1, 1, 1, 1}, "SAME", {{"dilations", IntList({1, 2, 3, 1})}})},
          {"Conv2D",
           {image, Noise({3, 2, 4, 3}, 2)},
           Sliding({1, 3, 1, 1}, "EXPLICIT", {{"explicit_paddings", IntList({0, 0, 4, 1, 0, 3, 0, 0})}})},
          {"Conv2D", {image, Noise({3, 3, 8, 5}, 2)}, Sliding({1, 1, 2, 1}, "SAME", first), 3},
          {"DepthwiseConv2dNative", {image, Noise({3, 3, 4, 1}, 2)}, Sliding({1, 2, 2, 1}, "SAME")},
          {"DepthwiseConv2dNative", {image, Noise({2, 2, 8, 3}, 2)}, Sliding({1, 1, 1, 1}, "VALID", first)},
          {"MaxPool", {image}, Sliding({1, 2, 2, 1}, "SAME", window({1, 3, 3, 1}))},
          {"AvgPool", {image}, Sliding({1, 2, 1, 1}, "SAME", window({1, 3, 2, 1}))},
          {"AvgPool", {image}, Sliding({1, 1, 2, 2}, "VALID", window({1, 1, 2, 2}, first))},
          {"DepthToSpace", {image}, {{"block_size", Int(2)}}},
          {"SpaceToDepth", {Noise({1, 4, 6, 3}, 1)}, {{"block_size", Int(2)}}}};
}

std::vector<Row> MovementRows() {
  const Tensor x = Noise({2, 3, 4}, 1);
  const Tensor amounts = I32({3, 2}, {1, 0, 0, 0, 2, 3});
  return {{"Reshape", {x, Ints({4, -1})}},
          {"ExpandDims", {x, Axis(-1)}},
          {"Squeeze", {Noise({1, 3, 1}, 1)}},
          {"BroadcastTo", {Noise({3, 1}, 1), Ints({2, 3, 4})}},
          {"Transpose", {x, Ints({2, 0, 1})}},
          {"ReverseV2", {x, Ints({0, -1})}},
          {"Slice", {x, Ints({1, 1, 0}), Ints({1, -1, 3})}},
          {"StridedSlice",
           {x, Ints({-1, 0, 3}), Ints({0, 0, 0}), Ints({1, 2, -2})},
           {{"shrink_axis_mask", Int(1)}, {"end_mask", Int(2)}}},
          {"Split", {Axis(2), x}, {{"num_split", Int(2)}}, 2, 2},
          {"SplitV", {x, Ints({1, -1}), Axis(1)}, {{"num_split", Int(2)}}, 1, 2},
          {"Unpack", {x}, {{"num", Int(3)}, {"axis", Int(1)}}, 1, 3},
          {"ConcatV2", {x, Noise({2, 5, 4}, 2), x, Axis(1)}, {}, 5},
          {"Pack", {x, Noise(x.shape(), 2)}, {{"axis", Int(-1)}}},
          {"Tile", {x, Ints({2, 1, 3})}},
          {"Pad", {x, amounts}},
          {"PadV2", {x, amounts, F32({}, {7})}, {}, 5},
          {"Gather", {Noise({9, 4}, 1), Whole({2, 3}, 1)}, {}, 2},
          {"GatherV2", {Noise({2, 9, 4}, 1), Whole({}, 1, DType::kInt64), Axis(1)}, {}, 3},
          {"GatherV2", {Noise({2, 3, 9}, 1), Whole({2, 8}, 1), Axis(-1)}, {{"batch_dims", Int(1)}}, 3}};
}

TEST(GpuRefusals, BadSizesGetTheHostsError) {
  const Tensor x = Noise({2, 3}, 1);
  const Row rows[] = {{"Slice", {x, Ints({0, 0}), Ints({1, -2})}},
                      {"SplitV", {x, Ints({1, -3}), Axis(1)}, {{"num_split", Int(2)}}, 1, 2},
                      {"Reshape", {x, I32({1, 2}, {3, 2})}},
                      {"BroadcastTo", {x, I32({1, 2}, {2, 3})}}};
  for (const Row& row : rows) EXPECT_FALSE(Compare(row));
}

class GpuOps : public testing::TestWithParam<std::vector<Row> (*)()> {};
INSTANTIATE_TEST_SUITE_P(, GpuOps,
                         testing::Values(ElementwiseRows, ReductionRows, ProductRows, ImageRows,
                                         MovementRows));

TEST_P(GpuOps, GiveTheHostsAnswers) { CheckRows(GetParam()()); }

// One input gets another size, rank or value. Mostly that is an error, which must not become an answer.
TEST_P(GpuOps, AgreeWithTheHostOnNearMisses) {
  Dice dice(1);
  const std::vector<Row> rows = GetParam()();
  for (int round = 0; round < 400; ++round) {
    Row row = rows[dice.Between(0, std::ssize(rows) - 1)];
    Tensor& input = row.inputs[dice.Between(0, std::ssize(row.inputs) - 1)];
    if (row.inputs.size() == 1 && row.attrs.entries().empty()) continue;
    if (input.dtype() == DType::kInt32 && input.elements() > 0 && !dice.OneIn(3)) {
      input = input.Clone();
      input.mutable_data<int32_t>()[dice.Between(0, input.elements() - 1)] = dice.Between(-5, 10);
    } else {
      Shape shape = input.shape();
      const int axis = dice.Between(0, shape.rank());
      if (axis < shape.rank() && !dice.OneIn(3)) shape.Erase(axis);
      if (dice.OneIn(2) || shape == input.shape()) shape.Insert(axis, dice.Between(0, 4));
      input = Whole(shape, round, input.dtype());
    }
    SCOPED_TRACE(Cat("round ", round, ", ", row.op, " with ", input, " ", FormatElements(input, 8)));
    Compare(row);
  }
}

TEST(GpuRefusals, NameTheReason) {
  const Tensor x = Noise({1, 2, 2, 2}, 1);
  const Tensor two = Noise({2}, 1);
  const std::pair<Row, const char*> refusals[] = {
      {{"Acos", {x}}, "no such op"},
      {{"Neg", {F64({1}, {1})}}, "takes no double"},
      {{"Mean", {Whole({4}, 1), Axis(0)}}, "does not run this op on int32"},
      {{"Sum", {x, Axis(0)}, {}, 3}, "can change from step to step"},
      {{"FusedBatchNormV3", {x, two, two, two, two}}, "only for inference"}};
  for (const auto& [row, reason] : refusals) {
    GraphBuilder g;
    Build(row, g);
    EXPECT_NE(OnGpu(g).stayed.find(reason), std::string::npos) << reason;
    EXPECT_FALSE(Compare(row));
  }
}

}  // namespace
}  // namespace runnel::test
