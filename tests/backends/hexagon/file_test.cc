#include <google/protobuf/text_format.h>

#include "backends/hexagon/harness.h"
#include "backends/hexagon/image.h"
#include "base/files.h"
#include "proto/graph_transfer.pb.h"
#include "support/dice.h"

namespace runnel::test {
namespace {

using Info = proto::GraphTransferInfo;

// In the manner of TensorFlow's converter: gaps in the ids, tables in any order, shape-only constants, a
// Reshape with Flatten's id, a rank with no dtype, and an output with no shape. It pools, transposes,
// flattens and negates.
constexpr char kForeign[] = R"pb(
  node_info { name: "graph_transfer_aggregated_input" type_name: "RemoteFusedGraphExecute" output_count: 1 }
  node_info { name: "x" node_id: 1 type_name: "Identity" soc_op_id: 2 input_count: 1 output_count: 1 }
  node_info {
    name: "pool"
    node_id: 4
    type_name: "MaxPool"
    soc_op_id: 58
    padding_id: 1
    input_count: 3
    output_count: 1
  }
  node_info { name: "turn" node_id: 6 type_name: "Transpose" soc_op_id: 85 input_count: 3 output_count: 1 }
  node_info { name: "flat" node_id: 8 type_name: "Reshape" soc_op_id: 14 input_count: 2 output_count: 1 }
  node_info { name: "y" node_id: 9 type_name: "Neg" soc_op_id: 79 input_count: 1 output_count: 1 }
  const_node_info {
    name: "perm"
    node_id: 5
    shape: [ 1, 1, 1, 4 ]
    dtype: DT_INT32
    data: "\0\0\0\0\2\0\0\0\1\0\0\0\3\0\0\0"
  }
  const_node_info {
    name: "shape"
    node_id: 7
    shape: [ 1, 1, 1, 1 ]
    dtype: DT_INT32
    data: "\4\0\0\0"
  }
  const_node_info {
    name: "const_shape_1x2x2x1"
    node_id: 10
    shape: [ 1, 2, 2, 1 ]
  }
  const_node_info {
    name: "const_shape_1x1x1x1"
    node_id: 11
    shape: [ 1, 1, 1, 1 ]
  }
  const_node_info {
    name: "const_val_6_2"
    node_id: 12
    shape: [ 1, 1, 1, 1 ]
    data: "\4\0\0\0"
  }
  node_input_info {
    node_id: 9
    node_input { node_id: 8 }
  }
  node_input_info {
    node_id: 8
    node_input { node_id: 6 }
    node_input { node_id: 7 }
  }
  node_input_info {
    node_id: 6
    node_input { node_id: 4 }
    node_input { node_id: 5 }
    node_input { node_id: 12 }
  }
  node_input_info {
    node_id: 4
    node_input { node_id: 1 }
    node_input { node_id: 10 }
    node_input { node_id: 11 }
  }
  node_input_info {
    node_id: 1
    node_input {}
  }
  node_input_info {}
  node_output_info { max_byte_size: 36 }
  node_output_info { node_id: 1 max_byte_size: 36 }
  node_output_info { node_id: 4 max_byte_size: 16 }
  node_output_info { node_id: 6 max_byte_size: 16 }
  node_output_info { node_id: 8 max_byte_size: 16 }
  node_output_info { node_id: 9 max_byte_size: 2000000000 }
  graph_input_node_info {
    name: "x"
    shape: [ 1, 3, 3, 1 ]
    dtype: DT_FLOAT
  }
  graph_output_node_info { name: "y:0" }
)pb";

class GtiFile : public ::testing::Test {
 protected:
  GtiFile() { EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(kForeign, &foreign)); }

  Tables Read(const Info& info) const {
    std::FILE* file = std::fopen((folder / "f.gti").c_str(), "wb");
    const std::string bytes = info.SerializeAsString();
    EXPECT_EQ(std::fwrite(bytes.data(), 1, bytes.size(), file), bytes.size());
    std::fclose(file);
    return ReadGti(folder / "f.gti");
  }

  const TemporaryFolder folder;
  Info foreign;
  const Tensor x = F32({1, 3, 3, 1}, {1, 2, 3, 4, 5, 6, 7, 8, 9});
};

TEST_F(GtiFile, RunsWhatTensorFlowWouldWrite) {
  for (const std::string& device : Devices())
    EXPECT_TRUE(TensorsMatch(RunTables(Read(foreign), device, {x})[0], F32({1, 1, 1, 4}, {-5, -8, -6, -9})));
  EXPECT_TRUE(TensorsMatch(RunTables(Read(foreign), "nop", {x})[0], F32({1, 1, 1, 4}, {0, 0, 0, 0})));
  EXPECT_TRUE(Fails([&] { RunTables(Read(foreign), "nop", {Noise({9}, 1)}); }, Code::kInvalidArgument,
                    "input 'x' must have shape [1,3,3,1]"));
}

TEST_F(GtiFile, RefusesBadTablesBeforeAnythingRuns) {
  const std::vector<std::pair<void (*)(Info&), std::string>> rows = {
      {[](Info& i) { i.mutable_node_input_info(0)->mutable_node_input(0)->set_node_id(77); },
       "node 'y' (op Neg): it reads the id 77"},
      {[](Info& i) { i.mutable_node_input_info(0)->mutable_node_input(0)->set_output_port(1); },
       "it reads port 1 of 'flat'"},
      {[](Info& i) { i.mutable_node_input_info(0)->mutable_node_input(0)->set_node_id(9); },
       "the order is wrong"},
      {[](Info& i) { i.mutable_node_info()->SwapElements(2, 3); },
       "node 'turn' (op Transpose): the order is wrong"},
      {[](Info& i) { i.mutable_const_node_info(0)->set_node_id(4); }, "the id 4 is repeated"},
      {[](Info& i) { *i.add_node_info() = i.node_info(5); }, "no row of its own for the id 9"},
      {[](Info& i) { *i.add_node_output_info() = i.node_output_info(1); },
       "node_output_info has the id 1 twice"},
      {[](Info& i) { i.add_node_input_info()->set_node_id(50); }, "a row for the id 50"},
      {[](Info& i) { i.mutable_node_info(5)->set_input_count(2); }, "input_count is 2"},
      {[](Info& i) { i.mutable_const_node_info(0)->mutable_data()->pop_back(); },
       "constant 'perm': it has 15 bytes"},
      {[](Info& i) { i.mutable_const_node_info(0)->clear_data(); }, "constant 'perm': it has 0 bytes"},
      {[](Info& i) { i.mutable_const_node_info(0)->set_shape(0, int64_t{1} << 60); }, "constant 'perm'"},
      {[](Info& i) { i.mutable_const_node_info(0)->set_shape(0, -1); }, "constant 'perm'"},
      {[](Info& i) { i.mutable_const_node_info(0)->add_shape(1); }, "5 sizes and not four"},
      {[](Info& i) { i.mutable_const_node_info(0)->set_dtype(proto::DT_STRING); }, "is not one of numbers"},
      {[](Info& i) { i.mutable_graph_input_node_info(0)->set_shape(0, 1 << 30); }, "must be under 2 GiB"},
      {[](Info& i) { i.mutable_node_info(2)->set_soc_op_id(57); },
       "stands for AvgPool in the default numbering"},
      {[](Info& i) { i.mutable_node_info(2)->set_soc_op_id(999); }, "stands for no op"},
      {[](Info& i) { i.mutable_node_info(0)->set_type_name("Relu"); }, "stands for INPUT"},
      {[](Info& i) { i.mutable_node_info(2)->set_padding_id(0); }, "a window needs 1 (VALID) or 2 (SAME)"},
      {[](Info& i) { i.mutable_node_output_info(2)->set_max_byte_size(0, 15); },
       "over its max_byte_size of 15"},
      {[](Info& i) { i.mutable_node_output_info(2)->set_max_byte_size(0, -1); },
       "over its max_byte_size of -1"},
      {[](Info& i) { i.mutable_graph_output_node_info(0)->set_name("z:0"); }, "0 nodes are called 'z'"},
      {[](Info& i) { i.mutable_graph_output_node_info(0)->set_dtype(proto::DT_INT64); },
       "it is listed as int64"},
      {[](Info& i) { i.clear_graph_input_node_info(); }, "more outputs than the graph has inputs"},
      {[](Info& i) { i.Clear(); }, "there is no graph output"},
  };
  for (const auto& [damage, phrase] : rows) {
    Info info = foreign;
    damage(info);
    EXPECT_TRUE(Fails([&] { CheckedTables(Read(info)); }, Code::kInvalidArgument, phrase));
  }
}

// Under the sanitizers this also shows that tables which pass the checks stay inside their buffers.
TEST_F(GtiFile, ChangedTablesAreRefusedOrRun) {
  const std::vector<Tables> originals{Read(foreign),
                                      ReadGti(RUNNEL_SOURCE "/tests/backends/hexagon/digits_8bit.gti")};
  Dice dice(3);
  int ran = 0;
  for (int round = 0; round < 3000; ++round) {
    Tables tables = originals[dice.OneIn(4) ? 1 : 0];
    const auto any_node = [&]() -> Tables::Node& {
      return tables.nodes[dice.Between(1, std::ssize(tables.nodes) - 1)];
    };
    for (Tables::Node& node : tables.nodes) std::ranges::fill(node.output_bytes, INT32_MAX);
    for (Tables::Port& output : tables.outputs) output = {output.name};
    Tables::Constant& constant = tables.constants[dice.Between(0, std::ssize(tables.constants) - 1)];
    if (dice.OneIn(2))
      any_node().inputs.back() = {static_cast<int32_t>(dice.Between(0, 30)),
                                  static_cast<int32_t>(dice.Between(0, 1))};
    if (dice.OneIn(2)) any_node().padding = static_cast<Tables::Padding>(dice.Between(0, 2));
    if (dice.OneIn(3)) tables.inputs[0].shape.value().Set(dice.Between(0, 3), dice.Between(0, 5));
    if (!constant.value.has_value()) {
      constant.shape.Set(dice.Between(1, 2), dice.Pick({0, 1, 3, 1 << 20, INT32_MAX}));
    } else if (constant.value.dtype() == DType::kInt32) {
      constant.value = constant.value.Clone();
      constant.value.mutable_data<int32_t>()[0] = dice.Pick({INT32_MIN, -1, 0, 1, 4, INT32_MAX});
    }
    std::shared_ptr<OffloadedPart> part;
    const Status status = Capture([&] { part = TableDestination("cpu").Load(CheckedTables(tables)); });
    ASSERT_NE(status.code(), Code::kInternal) << status;
    if (!status.ok()) continue;
    Cancellation never;
    ran += Capture([&] { part->Run(std::vector{Noise(tables.inputs[0].shape.value(), 1)}, never); }).ok() ? 1
                                                                                                          : 0;
  }
  EXPECT_GT(ran, 100);
}

TEST(Arena, ReusesMemoryAndKeepsWhatIsStillRead) {
  GraphBuilder g;
  const Tensor x = Noise({64, 64}, 1);
  const Endpoint fed = g.Feed(x);
  Endpoint value = fed;
  for (int layer = 0; layer < 20; ++layer)
    value = g.Op(
        "Tanh",
        {g.Op("Softmax", {g.Op("Reshape", {value, g.Constant(I32({2}, {layer % 2 == 0 ? 32 : 64, -1}))})})});
  g.Fetch(g.Op("Sub", {g.Op("Neg", {fed}), value}));
  g.Fetch(value);
  const Tables tables = Lower(g);
  const Image image{CheckedTables(tables)};
  EXPECT_EQ(image.live_bytes, 3 * x.byte_size());
  EXPECT_EQ(image.header().arena_bytes, image.live_bytes + device::kAlignment);
  const std::vector<Tensor> actual = RunTables(tables, "cpu", {x});
  for (size_t index = 0; const Tensor& expected : g.Run())
    EXPECT_TRUE(TensorsMatch(actual[index++], Padded(expected)));
}

}  // namespace
}  // namespace runnel::test
