#include "backends/hexagon/check.h"

#include <absl/container/flat_hash_map.h>

#include <set>

#include "backends/hexagon/op_table.h"
#include "base/error.h"
#include "graph/import.h"

namespace runnel {
namespace {

class Checker {
 public:
  explicit Checker(CheckedTables& checked) : checked_(checked), tables_(checked.tables) {}

  void Run() {
    for (const Tables::Constant& constant : tables_.constants)
      Declare(constant.id, constant.name).outputs = {TableValue::Of(constant)};
    for (const Tables::Node& node : tables_.nodes) Declare(node.id, node.name).is_pending = true;
    for (const Tables::Node& node : tables_.nodes) InContext([&] { Visit(node); }, node);
    Require(checked_.input_edges.size() == tables_.inputs.size(), "there are ", tables_.inputs.size(),
            " graph inputs, but the INPUT nodes give ", checked_.input_edges.size());
    Require(!tables_.outputs.empty(), "there is no graph output");
    for (Tables::Port& output : tables_.outputs)
      InContext([&] { FindOutput(output); }, "output '", output.name, "'");
    std::set<TensorKey> inputs;
    for (const Tables::Port& input : tables_.inputs) {
      const TensorName name = ParseTensorName(input.name);
      Require(inputs.emplace(name.node, name.port).second, "two inputs are called '", input.name, "'");
    }
  }

 private:
  using TensorKey = std::pair<std::string_view, int>;

  struct Row {
    std::string_view name;
    std::vector<TableValue> outputs;
    bool is_pending = false;
  };

  Row& Declare(int32_t id, const std::string& name) {
    const auto [row, is_new] = rows_.try_emplace(id, Row{name});
    Require(is_new, "the id ", id, " is repeated: both '", row->second.name, "' and '", name, "' have it");
    ids_by_name_[name].push_back(id);
    return row->second;
  }

  const TableValue& ValueOf(Tables::Edge edge) const {
    const auto found = rows_.find(edge.id);
    Require(found != rows_.end(), "it reads the id ", edge.id, ", which no node or constant has");
    const Row& row = found->second;
    Require(!row.is_pending, "the order is wrong: it reads '", row.name, "', which does not come before it");
    Require(edge.port >= 0 && edge.port < std::ssize(row.outputs), "it reads port ", edge.port, " of '",
            row.name, "', which has ", row.outputs.size(), " outputs");
    return row.outputs[edge.port];
  }

  Resolution TakeInputs(const Tables::Node& node) {
    CheckOpId(node);
    Require(node.inputs.empty(), "an INPUT node reads nothing");
    Resolution resolution;
    for (int32_t port = 0; port < std::ssize(node.output_bytes); ++port) {
      Require(checked_.input_edges.size() < tables_.inputs.size(),
              "it has more outputs than the graph has inputs");
      const Tables::Port& input = tables_.inputs[checked_.input_edges.size()];
      Require(input.shape && input.dtype != DType::kInvalid, "the input '", input.name,
              "' lacks a shape or a dtype");
      CheckTensorSize(input.dtype, *input.shape);
      resolution.outputs.push_back({input.dtype, *input.shape});
      resolution.sources.push_back(Resolution::kOwnBuffer);
      checked_.input_edges.push_back({node.id, port});
    }
    return resolution;
  }

  void Visit(const Tables::Node& node) {
    std::vector<TableValue> inputs;
    inputs.reserve(node.inputs.size());
    for (const Tables::Edge edge : node.inputs) inputs.push_back(ValueOf(edge));
    const Resolution& resolution = checked_.resolutions.emplace_back(
        node.op == kInputOp ? TakeInputs(node) : Resolve(node, std::move(inputs)));
    Require(resolution.outputs.size() == node.output_bytes.size(), "it lists ", node.output_bytes.size(),
            " outputs, but gives ", resolution.outputs.size());
    for (size_t port = 0; port < resolution.outputs.size(); ++port) {
      const TableValue& output = resolution.outputs[port];
      Require(output.bytes() <= node.output_bytes[port], "its output ", port, " is ", output.dtype,
              output.shape, ", of ", output.bytes(), " bytes, which is over its max_byte_size of ",
              node.output_bytes[port]);
    }
    rows_[node.id] = {node.name, resolution.outputs};
  }

  void FindOutput(Tables::Port& output) {
    const TensorName name = ParseTensorName(output.name);
    const std::vector<int32_t>& ids = ids_by_name_[std::string(name.node)];
    Require(ids.size() == 1, ids.size(), " nodes are called '", name.node, "', and there must be one");
    const TableValue& value = ValueOf(checked_.output_edges.emplace_back(Tables::Edge{ids[0], name.port}));
    Require(value.dtype != DType::kInvalid, "it is a constant with no data");
    if (output.dtype == DType::kInvalid) output.dtype = value.dtype;
    if (!output.shape) output.shape = value.shape;
    Require(CodeDType(output.dtype) == CodeDType(value.dtype) && *output.shape == value.shape,
            "it is listed as ", output.dtype, *output.shape, ", but its node gives ", value.dtype,
            value.shape);
  }

  CheckedTables& checked_;
  Tables& tables_;
  absl::flat_hash_map<int32_t, Row> rows_;
  absl::flat_hash_map<std::string, std::vector<int32_t>> ids_by_name_;
};

}  // namespace

CheckedTables::CheckedTables(Tables unchecked) : tables(std::move(unchecked)) { Checker(*this).Run(); }

std::string ToString(const Tables::Node& node) { return Cat("node '", node.name, "' (op ", node.type, ")"); }

}  // namespace runnel
