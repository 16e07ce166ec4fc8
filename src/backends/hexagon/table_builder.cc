#include "backends/hexagon/table_builder.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "backends/hexagon/op_table.h"
#include "base/error.h"
#include "graph/import.h"

namespace runnel {
namespace {

constexpr int kMostPorts = 128;

}  // namespace

TableBuilder::TableBuilder(std::vector<Tables::Port> inputs) {
  tables_.inputs = std::move(inputs);
  std::vector<TableValue> fed;
  for (Tables::Port& input : tables_.inputs) {
    if (!IsPlain(input.dtype))
      throw Unimplemented("the input '", input.name, "' is ", input.dtype,
                          ", and the device takes only numbers");
    InContext(
        [&] {
          input.shape = PaddedToFour(*input.shape);
          CheckTensorSize(input.dtype, *input.shape);
        },
        "input '", input.name, "'");
    fed.push_back({input.dtype, *input.shape});
  }
  AddNode({.name = "graph_transfer_aggregated_input", .type = "INPUT", .op = kInputOp}, fed);
  for (int port = 0; port < std::ssize(fed); ++port)
    Add(std::string(ParseTensorName(tables_.inputs[port].name).node), "Identity", {{0, port}});
}

TableBuilder::Edge TableBuilder::AddConstant(Tables::Constant constant) {
  constant.id = std::ssize(values_);
  values_.push_back({TableValue::Of(constant)});
  node_positions_.push_back(-1);
  return {tables_.constants.emplace_back(std::move(constant)).id, 0};
}

TableBuilder::Edge TableBuilder::AddNode(Tables::Node node, std::vector<TableValue> outputs) {
  node.id = std::ssize(values_);
  for (const TableValue& output : outputs) node.output_bytes.push_back(output.bytes());
  values_.push_back(std::move(outputs));
  node_positions_.push_back(std::ssize(tables_.nodes));
  return {tables_.nodes.emplace_back(std::move(node)).id, 0};
}

TableBuilder::Edge TableBuilder::Constant(std::string name, const Tensor& value) {
  if (!IsPlain(value.dtype())) throw Unimplemented("the device takes only numbers, and not ", value);
  const Shape shape = PaddedToFour(value.shape());
  CheckTensorSize(value.dtype(), shape);
  return AddConstant({.name = std::move(name), .shape = shape, .value = value.Reshaped(shape)});
}

TableBuilder::Edge TableBuilder::ShapeOnly(const Shape& shape) {
  const std::string name = Cat("const_shape_", shape[0], "x", shape[1], "x", shape[2], "x", shape[3]);
  const auto [entry, is_new] = shapes_.try_emplace(name);
  if (is_new) entry->second = AddConstant({.name = name, .shape = shape, .states_dtype = false});
  return entry->second;
}

TableBuilder::Edge TableBuilder::TrueRank(int rank, int input) {
  const Shape one{1, 1, 1, 1};
  return AddConstant({.name = Cat("const_val_", values_.size() + 1, "_", input),
                      .shape = one,
                      .value = Tensor::Scalar(rank).Reshaped(one),
                      .states_dtype = false});
}

TableBuilder::Edge TableBuilder::Add(std::string name, std::string_view type, std::vector<Edge> inputs,
                                     Tables::Padding padding) {
  Tables::Node node{std::move(name), 0, std::string(type), OpIdOf(type), padding, std::move(inputs)};
  std::vector<TableValue> values;
  values.reserve(node.inputs.size());
  for (const Edge input : node.inputs) values.push_back(ValueOf(input));
  std::vector<TableValue> outputs = Resolve(node, std::move(values)).outputs;
  if (type == "Reshape" && outputs[0].shape.Product(0, 3) == 1) node.op = OpIdOf("Flatten");
  return AddNode(std::move(node), std::move(outputs));
}

TableBuilder::Edge TableBuilder::Reshape(std::string name, Edge value, const Shape& shape) {
  if (PaddedToFour(shape) == ValueOf(value).shape) return value;
  const Edge sizes =
      Constant(name + "/shape", Tensor::Vector(std::vector<int32_t>(shape.begin(), shape.end())));
  return Add(std::move(name), "Reshape", {value, sizes});
}

const Tables::Node* TableBuilder::NodeOf(Edge edge) const {
  const int position = node_positions_.at(edge.id);
  return position < 0 ? nullptr : &tables_.nodes[position];
}

int32_t TableBuilder::NodeWith(const std::string& name, const std::map<int, Edge>& ports) {
  const Edge first = ports.begin()->second;
  const bool has_ports = std::ranges::all_of(ports, [&](const auto& entry) {
    return entry.second == Edge{first.id, entry.first};
  });
  if (has_ports && NodeOf(first) != nullptr && NodeOf(first)->name == name) return first.id;
  Require(ports.rbegin()->first < kMostPorts, "an output of '", name, "' has a port of over ", kMostPorts,
          "; fetch an Identity of it");
  std::vector<Edge> inputs(ports.rbegin()->first + 1, first);
  for (const auto& [port, edge] : ports) inputs[port] = edge;
  return Add(name, inputs.size() == 1 ? "Identity" : "IdentityN", inputs).id;
}

void TableBuilder::Prune(std::vector<int32_t> needed) {
  std::vector<bool> is_needed(values_.size());
  for (int32_t id = 0; id <= std::ssize(tables_.inputs); ++id) needed.push_back(id);
  while (!needed.empty()) {
    const int32_t id = needed.back();
    needed.pop_back();
    if (is_needed[id]) continue;
    is_needed[id] = true;
    if (const Tables::Node* node = NodeOf({id, 0})) {
      for (const Edge input : node->inputs) needed.push_back(input.id);
    }
  }
  const auto is_spare = [&](const auto& row) { return !is_needed[row.id]; };
  std::erase_if(tables_.nodes, is_spare);
  std::erase_if(tables_.constants, is_spare);
}

void TableBuilder::MakeNamesUnique(const std::map<std::string, int32_t>& reserved) {
  absl::flat_hash_map<std::string, int> repeats;
  for (const auto& entry : reserved) repeats[entry.first] = 0;
  const auto rename = [&](auto& row) {
    if (const auto found = reserved.find(row.name); found != reserved.end() && found->second == row.id)
      return;
    const std::string stem = row.name;
    while (!repeats.try_emplace(row.name, 0).second) row.name = Cat(stem, "_", ++repeats[stem]);
  };
  std::ranges::for_each(tables_.nodes, rename);
  std::ranges::for_each(tables_.constants, rename);
}

Tables TableBuilder::Finish(const std::vector<Output>& outputs) && {
  std::map<std::string, std::map<int, Edge>> fetched;
  for (const Output& output : outputs) {
    const TensorName name = ParseTensorName(output.name);
    const Edge named = fetched[std::string(name.node)].try_emplace(name.port, output.edge).first->second;
    Require(named == output.edge, "'", output.name,
            "' would name two outputs; fetch one of them by another name");
    tables_.outputs.push_back({output.name, ValueOf(output.edge).shape, ValueOf(output.edge).dtype});
  }
  std::map<std::string, int32_t> reserved;
  std::vector<int32_t> needed;
  needed.reserve(fetched.size());
  for (const auto& [name, ports] : fetched) needed.push_back(reserved[name] = NodeWith(name, ports));
  Prune(std::move(needed));
  MakeNamesUnique(reserved);
  if (tables_.nodes.size() + tables_.constants.size() > Tables::kMostRows)
    throw ResourceExhausted("the tables would have over ", Tables::kMostRows,
                            " rows; transfer less of the graph");
  return std::move(tables_);
}

}  // namespace runnel
