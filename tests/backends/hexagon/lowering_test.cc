// Each op gives on the device what the host's kernel gives, or is refused by name.
#include <cmath>
#include <limits>

#include "backends/hexagon/harness.h"

namespace runnel::test {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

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

std::vector<Tensor> Build(const Row& row, GraphBuilder& builder) {
  std::vector<Tensor> feeds;
  std::vector<Endpoint> inputs;
  for (const Tensor& input : row.inputs) {
    const bool is_fed = (row.fed >> inputs.size() & 1) != 0;
    inputs.push_back(is_fed ? builder.Feed(feeds.emplace_back(input)) : builder.Constant(input));
  }
  Node* node = builder.Op(row.op, inputs, row.attrs).node;
  for (int port = 0; port < row.outputs; ++port) builder.Fetch({node, port});
  return feeds;
}

void CheckRows(const std::vector<Row>& rows) {
  for (const Row& row : rows) {
    SCOPED_TRACE(Cat("row ", &row - rows.data(), ", ", row.op));
    GraphBuilder builder;
    const std::vector<Tensor> feeds = Build(row, builder);
    const Tables tables = Lower(builder);
    const std::vector<Tensor> expected = builder.Run();
    for (const std::string& device : Devices()) {
      const std::vector<Tensor> actual = RunTables(tables, device, feeds);
      for (int port = 0; port < row.outputs; ++port)
        EXPECT_TRUE(TensorsMatch(actual[port], Padded(expected[port]))) << device;
    }
  }
}

Attrs Sliding(std::initializer_list<int64_t> strides, const char* padding, const Attrs& more = {}) {
  Attrs attrs = more;
  attrs.Set("strides", IntList(strides));
  attrs.Set("padding", Str(padding));
  return attrs;
}

TEST(Lowering, UnaryFunctions) {
  std::vector<float> values{0, -0.0F, kNan, kInfinity, -kInfinity, 1, -1, 88, -80, 1e30F, -1e30F};
  for (int step = -200; step <= 60; ++step) {
    for (const float sign : {1.0F, -1.0F}) values.push_back(sign * std::pow(1.07F, static_cast<float>(step)));
  }
  std::vector<Row> rows;
  for (const char* op : {"Relu", "Relu6",   "LeakyRelu", "Elu",  "Selu",   "Softplus",  "Softsign",
                         "Tanh", "Sigmoid", "Neg",       "Abs",  "Floor",  "Sqrt",      "Rsqrt",
                         "Exp",  "Log",     "Erf",       "Erfc", "Square", "Reciprocal"}) {
    rows.push_back({op, {Tensor::Vector(values)}});
  }
  CheckRows(rows);
}

TEST(Lowering, Arithmetic) {
  std::vector<Row> rows;
  for (const char* op : {"AddV2", "Sub", "Mul", "RealDiv", "Minimum", "Maximum", "SquaredDifference"}) {
    rows.push_back({op, {Noise({2, 1, 3, 1}, 1), Noise({4, 1, 5}, 2)}, {}, 3});
    rows.push_back({op, {F32({3}, {kNan, 1, kInfinity}), F32({3, 1}, {2, kNan, kInfinity})}, {}, 3});
    rows.push_back({op, {Noise({0, 3}, 1), Noise({3}, 2)}});
  }
  for (const char* op : {"Sum", "Mean", "Prod", "Min", "Max"}) {
    rows.push_back({op, {Noise({2, 3, 4}, 3), Ints({0, -1})}});
    rows.push_back({op, {Noise({1, 3, 4, 2}, 3), Ints({1, 2})}, {{"keep_dims", true}}});
    rows.push_back({op, {Noise({3, 0}, 3), Axis(1)}});
  }
  CheckRows(rows);
  CheckRows({
      {"AddN", {Noise({2, 3}, 1), Noise({2, 3}, 2), Noise({2, 3}, 3)}, {}, 5},
      {"Pow", {Noise({5}, 1), F32({}, {3})}},
      {"ClipByValue", {Noise({9}, 1), F32({}, {-0.5}), F32({}, {0.25})}},
      {"Cast", {I64({2}, {-3, int64_t{1} << 40})}, {{"DstT", DType::kFloat}}},
      {"Cast", {Codes({7}, 1).Bitcast(DType::kUInt8, {7})}, {{"DstT", DType::kFloat}}},
      {"ArgMax", {F32({2, 3}, {1, 5, 5, -1, -2, -3}), Axis(1)}},
      {"ArgMin", {Noise({4, 3, 2}, 1), Axis(0)}, {{"output_type", DType::kInt32}}},
      {"Softmax", {F32({2, 3}, {1000, 999, -kInfinity, 1, 2, 3})}},
      {"LogSoftmax", {Noise({2, 3, 7}, 1)}},
      {"MatMul", {Noise({3, 9}, 1), Noise({9, 5}, 2)}},
      {"MatMul", {Noise({9, 3}, 1), Noise({5, 9}, 2)}, {{"transpose_a", true}, {"transpose_b", true}}},
      {"MatMul", {Noise({3, 0}, 1), Noise({0, 2}, 2)}, {}, 3},
      {"BatchMatMulV2", {Noise({2, 1, 3, 4}, 1), Noise({3, 5, 4}, 2)}, {{"adj_y", true}}, 3},
      {"BatchMatMulV2", {Noise({2, 4, 3}, 1), Noise({4, 5}, 2)}, {{"adj_x", true}}},
  });
}

TEST(Lowering, Layers) {
  const Tensor image = Noise({2, 7, 6, 4}, 1);
  const Attrs first{{"data_format", Str("NCHW")}};
  const Attrs dilated{{"dilations", IntList({1, 2, 3, 1})}};
  const Attrs padded{{"explicit_paddings", IntList({0, 0, 1, 0, 0, 1, 0, 0})}};
  const Attrs window{{"ksize", IntList({1, 3, 2, 1})}};
  const Tensor spread = F32({4}, {0.5, 1, 2, 3});
  CheckRows({
      {"Conv2D", {image, Noise({3, 2, 4, 5}, 2)}, Sliding({1, 2, 1, 1}, "SAME")},
      {"Conv2D", {image, Noise({3, 3, 2, 6}, 2)}, Sliding({1, 3, 2, 1}, "VALID"), 3},
      {"Conv2D", {image, Noise({3, 2, 4, 5}, 2)}, Sliding({1, 1, 1, 1}, "SAME", dilated)},
      {"Conv2D", {image, Noise({3, 3, 4, 5}, 2)}, Sliding({1, 2, 2, 1}, "EXPLICIT", padded)},
      {"Conv2D",
       {Noise({1, 6, 6, 1}, 1), Noise({3, 3, 1, 2}, 2)},
       Sliding({1, 2, 2, 1}, "EXPLICIT", {{"explicit_paddings", IntList({0, 0, 0, 1, 0, 1, 0, 0})}})},
      {"Conv2D", {image, Noise({2, 2, 7, 3}, 2)}, Sliding({1, 1, 2, 1}, "SAME", first)},
      {"Conv2D", {Noise({0, 3, 3, 1}, 1), Noise({2, 2, 1, 3}, 2)}, Sliding({1, 1, 1, 1}, "SAME")},
      {"DepthwiseConv2dNative", {image, Noise({3, 3, 4, 1}, 2)}, Sliding({1, 2, 2, 1}, "SAME")},
      {"DepthwiseConv2dNative", {image, Noise({2, 2, 4, 3}, 2)}, Sliding({1, 1, 1, 1}, "VALID", dilated)},
      {"Conv2DBackpropInput",
       {Ints({2, 13, 12, 3}), Noise({3, 4, 3, 4}, 2), image},
       Sliding({1, 2, 2, 1}, "SAME"),
       4},
      {"Conv2DBackpropInput",
       {Ints({2, 8, 7, 3}), Noise({3, 3, 3, 4}, 2), image},
       Sliding({1, 1, 1, 1}, "EXPLICIT", padded),
       4},
      {"MaxPool", {image}, Sliding({1, 2, 2, 1}, "SAME", window)},
      {"MaxPool", {image}, Sliding({1, 2, 2, 1}, "EXPLICIT", {window.entries()[0], padded.entries()[0]})},
      {"MaxPoolV2", {image, Ints({1, 2, 2, 1}), Ints({1, 1, 2, 1})}, {{"padding", Str("VALID")}}},
      {"AvgPool", {image}, Sliding({1, 2, 1, 1}, "SAME", window)},
      {"AvgPool",
       {image},
       Sliding({1, 1, 2, 2}, "VALID", {{"ksize", IntList({1, 1, 3, 2})}, first.entries()[0]})},
      {"BiasAdd", {image, Noise({4}, 2)}},
      {"BiasAdd", {image, Noise({7}, 2)}, first},
      {"FusedBatchNormV3",
       {image, Noise({4}, 2), Noise({4}, 3), Noise({4}, 4), spread},
       {{"is_training", false}}},
      {"FusedBatchNorm",
       {Noise({2, 4, 3, 4}, 1), Noise({4}, 2), Noise({4}, 3), Noise({4}, 4), spread},
       {{"is_training", false}, first.entries()[0]},
       31},
      {"LRN", {image}, {{"depth_radius", Int(1)}, {"bias", 2.0F}, {"alpha", 0.5F}, {"beta", 0.75F}}},
      {"ResizeBilinear", {image, Ints({11, 4})}},
      {"ResizeBilinear", {image, Ints({11, 4})}, {{"align_corners", true}}},
      {"ResizeBilinear", {image, Ints({11, 4})}, {{"half_pixel_centers", true}}},
      {"ResizeNearestNeighbor", {image, Ints({3, 13})}},
      {"ResizeNearestNeighbor", {image, Ints({3, 13})}, {{"align_corners", true}}},
      {"ResizeNearestNeighbor", {image, Ints({3, 13})}, {{"half_pixel_centers", true}}},
      {"DepthToSpace", {Noise({2, 3, 2, 8}, 1)}, {{"block_size", Int(2)}}},
      {"SpaceToDepth", {Noise({2, 6, 3, 2}, 1)}, {{"block_size", Int(3)}}},
  });
}

TEST(Lowering, Movement) {
  const Tensor x = Noise({3, 4, 5}, 1);
  CheckRows({
      {"Reshape", {x, Ints({-1})}},
      {"Reshape", {x, Ints({2, -1, 1, 3})}},
      {"Squeeze", {Noise({3, 1, 2}, 1)}},
      {"ExpandDims", {x, Axis(1)}},
      {"Shape", {x}},
      {"Transpose", {x, Ints({2, 0, 1})}},
      {"Transpose", {I64({2, 2}, {1, 2, 3, 4}), Ints({1, 0})}},
      {"Slice", {x, Ints({1, 0, 2}), Ints({2, -1, 2})}},
      {"StridedSlice",
       {x, Ints({0, -1}), Ints({0, 0}), Ints({1, -2})},
       {{"ellipsis_mask", Int(1)}, {"end_mask", Int(2)}}},
      {"StridedSlice",
       {x, Ints({1, 0, 1}), Ints({2, 0, 4}), Ints({1, 1, 2})},
       {{"shrink_axis_mask", Int(1)}, {"new_axis_mask", Int(2)}}},
      {"StridedSlice", {x, Ints({2}), Ints({1}), Ints({1})}},
      {"ConcatV2", {x, Noise({3, 0, 5}, 2), Noise({3, 2, 5}, 2), Axis(1)}, {}, 3},
      {"Concat", {Axis(0), x, x}, {}, 2},
      {"Pack", {x, Noise({3, 4, 5}, 2)}, {{"axis", Int(2)}}, 3},
      {"Unpack", {x}, {{"axis", Int(0)}, {"num", Int(3)}}, 1, 3},
      {"Split", {Axis(1), x}, {{"num_split", Int(2)}}, 2, 2},
      {"SplitV", {x, Ints({1, -1, 0}), Axis(-1)}, {{"num_split", Int(3)}}, 1, 3},
      {"Pad", {x, I32({3, 2}, {1, 0, 0, 2, 3, 1})}},
      {"PadV2", {x, I32({3, 2}, {0, 0, 1, 1, 0, 0}), F32({}, {7})}},
      {"MirrorPad", {x, I32({3, 2}, {2, 1, 0, 3, 4, 1})}, {{"mode", Str("REFLECT")}}},
      {"MirrorPad", {x, I32({3, 2}, {3, 1, 0, 4, 1, 5})}, {{"mode", Str("SYMMETRIC")}}},
      {"GatherV2", {x, I64({2, 2}, {3, 0, 0, 1}), Axis(1)}, {}, 2},
      {"Tile", {x, Ints({2, 1, 3})}},
      {"BroadcastTo", {Noise({3, 1}, 1), Ints({2, 3, 4})}},
      {"SpaceToBatchND", {Noise({2, 3, 5, 2}, 1), Ints({2, 3}), I32({2, 2}, {1, 0, 0, 1})}},
      {"SpaceToBatchND", {x, Ints({3}), I32({1, 2}, {1, 1})}},
      {"BatchToSpaceND", {Noise({12, 2, 3, 2}, 1), Ints({2, 3}), I32({2, 2}, {1, 0, 2, 1})}},
      {"BatchToSpaceND", {x, Ints({3}), I32({1, 2}, {1, 2})}},
  });
}

TEST(Lowering, RefusesByNameWhatTheTablesCannotHold) {
  const Tensor image = Noise({1, 4, 4, 2}, 1);
  const Tensor pair = F32({2}, {1, 2});
  const std::vector<std::pair<Row, std::string>> rows = {
      {{"Cumsum", {pair, Axis(0)}}, "(op Cumsum): the device has no such op"},
      {{"ExpandDims", {image, Axis(0)}}, "(op ExpandDims): the tables hold four axes at most"},
      {{"AddV2", {Ints({1}), Ints({2})}}, "is int32, and the device takes float"},
      {{"Relu", {F64({1}, {1})}}, "(op Relu): its input 0 is double"},
      {{"Cast", {Ints({1})}, {{"DstT", DType::kInt64}}}, "(op Cast): it gives int64"},
      {{"Reshape", {image, Ints({-1, 2})}, {}, 3}, "does not follow from those of the inputs"},
      {{"Pow", {pair, F32({}, {0.3})}}, "(op Pow): the device takes only constant powers"},
      {{"MaxPool", {image}, Sliding({1, 1, 1, 2}, "VALID", {{"ksize", IntList({1, 1, 1, 2})}})},
       "only along height and width"},
      {{"FusedBatchNorm", {image, pair, pair, pair, pair}},
       "(op FusedBatchNorm): the device normalises only with stored"},
      {{"FusedBatchNorm", {image, pair, pair, pair, pair}, {{"is_training", false}}, 1, 2},
       "does not compute output 1"},
      {{"QuantizeV2", {pair, F32({}, {0}), F32({}, {2})}, {{"T", DType::kQUInt8}}},
       "only in the mode MIN_FIRST"},
      {{"Identity", {Strings({1}, {"a"})}}, "the input 'in0' is string"},
  };
  for (const auto& entry : rows) {
    GraphBuilder builder;
    Build(entry.first, builder);
    EXPECT_TRUE(Fails([&] { Lower(builder); }, Code::kUnimplemented, entry.second));
  }
}

TEST(Lowering, ABadIndexFailsTheStep) {
  GraphBuilder builder;
  Build({"GatherV2", {Noise({3}, 1), Ints({0}), Axis(0)}, {}, 2}, builder);
  const Tables tables = Lower(builder);
  for (const std::string& device : Devices()) {
    for (const int32_t index : {3, -1})
      EXPECT_TRUE(Fails([&] { RunTables(tables, device, {Ints({index})}); }, Code::kInvalidArgument,
                        "(op GatherV2): an index is out of range"));
  }
}

}  // namespace
}  // namespace runnel::test
