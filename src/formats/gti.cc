#include "formats/gti.h"

#include <absl/container/flat_hash_map.h>

#include "base/error.h"
#include "base/files.h"
#include "formats/message_file.h"
#include "formats/tensor_proto.h"
#include "proto/graph_transfer.pb.h"

namespace runnel {
namespace {

template <class Row>
Shape ShapeOf(const Row& row) {
  Require(row.shape_size() == 4, "its shape has ", row.shape_size(), " sizes and not four");
  return Shape(std::span<const int64_t>(row.shape().data(), 4));
}

DType DTypeOf(int number) {
  const auto dtype = static_cast<DType>(number);
  Require(number == 0 || (number == static_cast<int>(dtype) && IsPlain(dtype)), "its dtype, number ", number,
          ", is not one of numbers");
  return dtype;
}

Tables::Constant ReadConstant(const proto::GraphTransferConstNodeInfo& row) {
  Tables::Constant constant{row.name(), row.node_id(), ShapeOf(row), {}, row.dtype() != proto::DT_INVALID};
  if (!constant.states_dtype && row.data().empty()) return constant;
  const DType dtype = constant.states_dtype ? DTypeOf(row.dtype()) : DType::kInt32;
  const int64_t elements = constant.shape.elements();
  Require(constant.states_dtype || elements == 1, "it has data but no dtype");
  Require(elements <= Tables::kMostTensorBytes && elements * PlainSize(dtype) == row.data().size(), "it has ",
          row.data().size(), " bytes of data, which is not the size of ", dtype, constant.shape);
  constant.value = Tensor(dtype, constant.shape);
  row.data().copy(static_cast<char*>(constant.value.mutable_raw()), row.data().size());
  return constant;
}

template <class Row>
Tables::Port ReadPort(const Row& row, std::string_view role) {
  return InContext(
      [&] {
        return Tables::Port{row.name(), row.shape().empty() ? std::nullopt : std::optional(ShapeOf(row)),
                            DTypeOf(row.dtype())};
      },
      role, " '", row.name(), "'");
}

// A table with one row for each node.
template <class Row>
class RowsById {
 public:
  RowsById(const google::protobuf::RepeatedPtrField<Row>& rows, std::string_view table) : table_(table) {
    for (const Row& row : rows)
      Require(rows_.emplace(row.node_id(), &row).second, table, " has the id ", row.node_id(), " twice");
  }

  const Row& Take(int32_t id) {
    const auto found = rows_.extract(id);
    Require(!found.empty(), table_, " has no row of its own for the id ", id);
    return *found.mapped();
  }
  void RefuseTheRest() const {
    if (rows_.empty()) return;
    throw InvalidArgument(table_, " has a row for the id ", rows_.begin()->first, ", which no node has");
  }

 private:
  std::string_view table_;
  absl::flat_hash_map<int32_t, const Row*> rows_;
};

Tables::Node ReadNode(const proto::GraphTransferNodeInfo& row,
                      const proto::GraphTransferNodeInputInfo& inputs,
                      const proto::GraphTransferNodeOutputInfo& outputs) {
  Require(row.input_count() == inputs.node_input_size(), "its input_count is ", row.input_count(),
          " but it lists ", inputs.node_input_size());
  Require(row.output_count() == outputs.max_byte_size_size(), "its output_count is ", row.output_count(),
          " but it lists ", outputs.max_byte_size_size());
  Require(row.padding_id() >= 0 && row.padding_id() <= 2, "its padding_id is ", row.padding_id(),
          " and not 0, 1 or 2");
  Tables::Node node{row.name(), row.node_id(), row.type_name(), row.soc_op_id(),
                    static_cast<Tables::Padding>(row.padding_id())};
  for (const auto& input : inputs.node_input()) node.inputs.push_back({input.node_id(), input.output_port()});
  node.output_bytes.assign(outputs.max_byte_size().begin(), outputs.max_byte_size().end());
  return node;
}

Tables FromProto(const proto::GraphTransferInfo& info) {
  Require(static_cast<size_t>(info.node_info_size()) + info.const_node_info_size() <= Tables::kMostRows,
          "it has over ", Tables::kMostRows, " nodes and constants");
  Require(proto::GraphTransferInfo::Destination_IsValid(info.destination()), "its destination, number ",
          static_cast<int>(info.destination()), ", is neither NOP nor HEXAGON");
  Tables tables{.destination = static_cast<Tables::Destination>(info.destination())};
  RowsById inputs(info.node_input_info(), "node_input_info");
  RowsById outputs(info.node_output_info(), "node_output_info");
  for (const auto& row : info.node_info()) {
    tables.nodes.push_back(
        InContext([&] { return ReadNode(row, inputs.Take(row.node_id()), outputs.Take(row.node_id())); },
                  "node '", row.name(), "'"));
  }
  inputs.RefuseTheRest();
  outputs.RefuseTheRest();
  for (const auto& row : info.const_node_info())
    tables.constants.push_back(InContext([&] { return ReadConstant(row); }, "constant '", row.name(), "'"));
  for (const auto& row : info.graph_input_node_info()) tables.inputs.push_back(ReadPort(row, "input"));
  for (const auto& row : info.graph_output_node_info()) tables.outputs.push_back(ReadPort(row, "output"));
  return tables;
}

template <class Row>
void WritePort(const Tables::Port& port, Row& row) {
  row.set_name(port.name);
  if (port.shape) row.mutable_shape()->Add(port.shape->begin(), port.shape->end());
  row.set_dtype(DTypeToProto(port.dtype));
}

void WriteNode(const Tables::Node& node, proto::GraphTransferInfo& info) {
  proto::GraphTransferNodeInfo& row = *info.add_node_info();
  row.set_name(node.name);
  row.set_node_id(node.id);
  row.set_type_name(node.type);
  row.set_soc_op_id(node.op);
  row.set_padding_id(static_cast<int32_t>(node.padding));
  row.set_input_count(node.inputs.size());
  row.set_output_count(node.output_bytes.size());
  proto::GraphTransferNodeInputInfo& inputs = *info.add_node_input_info();
  inputs.set_node_id(node.id);
  for (const Tables::Edge edge : node.inputs) {
    proto::GraphTransferNodeInput& input = *inputs.add_node_input();
    input.set_node_id(edge.id);
    input.set_output_port(edge.port);
  }
  proto::GraphTransferNodeOutputInfo& outputs = *info.add_node_output_info();
  outputs.set_node_id(node.id);
  outputs.mutable_max_byte_size()->Add(node.output_bytes.begin(), node.output_bytes.end());
}

void WriteConstant(const Tables::Constant& constant, proto::GraphTransferConstNodeInfo& row) {
  row.set_name(constant.name);
  row.set_node_id(constant.id);
  row.mutable_shape()->Add(constant.shape.begin(), constant.shape.end());
  if (!constant.value.has_value()) return;
  row.set_data(constant.value.raw(), constant.value.byte_size());
  if (constant.states_dtype) row.set_dtype(DTypeToProto(constant.value.dtype()));
}

}  // namespace

bool IsGtiPath(std::string_view path) { return path.ends_with(".gti"); }

Tables ReadGti(const std::string& path) {
  proto::GraphTransferInfo info;
  ReadMessageFile(path, info);
  try {
    return FromProto(info);
  } catch (const Error& error) {
    throw Error(error.code(), Cat(path, ": ", error.what(), "; write the file again with `runnel transfer`"));
  }
}

void WriteGti(const std::string& path, const Tables& tables) {
  proto::GraphTransferInfo info;
  for (const Tables::Node& node : tables.nodes) WriteNode(node, info);
  for (const Tables::Constant& constant : tables.constants)
    WriteConstant(constant, *info.add_const_node_info());
  for (const Tables::Port& port : tables.inputs) WritePort(port, *info.add_graph_input_node_info());
  for (const Tables::Port& port : tables.outputs) WritePort(port, *info.add_graph_output_node_info());
  info.set_destination(static_cast<proto::GraphTransferInfo::Destination>(tables.destination));
  Require(info.ByteSizeLong() <= INT32_MAX, "'", path,
          "' would be over protobuf's limit of 2 GiB; try --quantize");
  WriteFileAtomically(path, info.SerializeAsString());
}

}  // namespace runnel
