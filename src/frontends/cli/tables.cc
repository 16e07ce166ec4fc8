#include "frontends/cli/tables.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/log.h"
#include "compiler/place/placement_log.h"
#include "formats/npy.h"
#include "frontends/cli/arguments.h"
#include "graph/import.h"

namespace runnel {
namespace {

size_t FindPort(const std::vector<Tables::Port>& ports, std::string_view role, const std::string& name) {
  const TensorName wanted = ParseTensorName(name);
  std::vector<std::string_view> known;
  for (const Tables::Port& port : ports) {
    const TensorName own = ParseTensorName(port.name);
    if (own.node == wanted.node && own.port == wanted.port) return known.size();
    known.push_back(port.name);
  }
  throw NotFound("the tables have no ", role, " named '", name, "'; ", SuggestNames(name, known));
}

std::vector<Tensor> ReadInputs(const ModelArguments& arguments, const std::vector<Tables::Port>& ports) {
  const NamedFiles fed = SplitAssignments(arguments.inputs, "--input", true);
  std::vector<Tensor> inputs(ports.size());
  for (size_t index = 0; index < fed.names.size(); ++index) {
    const size_t position =
        InContext([&] { return FindPort(ports, "input", fed.names[index]); }, arguments.model);
    Require(!inputs[position].has_value(), "the input '", fed.names[index], "' is fed twice; leave one out");
    inputs[position] = ReadNpy(fed.files[index]);
    InContext([&] { CheckTableInput(ports[position], inputs[position]); }, fed.files[index]);
  }
  for (size_t index = 0; index < ports.size(); ++index)
    Require(inputs[index].has_value(), arguments.model, ": the tables need '", ports[index].name,
            "' as input; feed a value for it");
  return inputs;
}

}  // namespace

CheckedTables ReadTables(const ModelArguments& arguments) {
  Require(arguments.tags.empty() && arguments.checkpoint.empty() && arguments.signature.empty() &&
              arguments.target.empty() && arguments.trace.empty() && arguments.byte_inputs.empty(),
          arguments.model,
          ": a .gti file takes no --tags, --checkpoint, --signature, --target, --trace or --input-bytes; "
          "leave them out");
  Tables tables = ReadGti(arguments.model);
  try {
    return CheckedTables(std::move(tables));
  } catch (const Error& error) {
    throw Error(error.code(),
                Cat(arguments.model, ": ", error.what(), "; write the file again with `runnel transfer`"));
  }
}

void PrintTables(const CheckedTables& checked, const Image& image) {
  const Tables& tables = checked.tables;
  fmt::print("GraphTransferInfo for {}: {} nodes, {} constants\n",
             tables.destination == Tables::Destination::kHexagon ? "HEXAGON" : "NOP", tables.nodes.size(),
             tables.constants.size());
  for (const Tables::Port& port : tables.inputs)
    fmt::print("  input  {}: {}\n", port.name, Cat(port.dtype, *port.shape));
  for (const Tables::Port& port : tables.outputs)
    fmt::print("  output {}: {}\n", port.name, Cat(port.dtype, *port.shape));
  std::map<std::string_view, int> counts;
  for (const Tables::Node& node : tables.nodes) ++counts[node.type];
  std::string ops;
  for (const auto& [type, count] : counts) ops += Cat(ops.empty() ? "" : ", ", type, " (", count, ")");
  int64_t weights = 0;
  for (const Tables::Constant& constant : tables.constants)
    weights += constant.value.has_value() ? constant.value.byte_size() : 0;
  fmt::print("\nOps\n  {}\n\n", ops);
  const auto print = [](std::string_view label, int64_t bytes, std::string_view meaning) {
    fmt::print("{:<8}{:>11} bytes {:>10}  {}\n", label, bytes, FormatBytes(static_cast<double>(bytes)),
               meaning);
  };
  print("weights", weights, "all constants");
  print("image", image.header().image_bytes, "the model as the device holds it");
  print("arena", image.header().arena_bytes, "all other memory that a step takes");
  print("alive", image.live_bytes, "the largest set of tensors in use at once");
}

TablesJob::TablesJob(const ModelArguments& arguments, bool logs_placement) {
  const CheckedTables checked = ReadTables(arguments);
  const Tables& tables = checked.tables;
  std::string device = arguments.device;
  if (device.empty()) device = tables.destination == Tables::Destination::kHexagon ? "hexagon" : "nop";
  const TableDestination destination(device);
  inputs_ = ReadInputs(arguments, tables.inputs);
  output_names_ = SplitAssignments(arguments.outputs, "--output", false).names;
  for (size_t index = 0; arguments.outputs.empty() && index < tables.outputs.size(); ++index)
    output_names_.push_back(tables.outputs[index].name);
  InContext(
      [&] {
        for (const std::string& name : output_names_)
          output_positions_.push_back(FindPort(tables.outputs, "output", name));
        part_ = destination.Load(checked);
      },
      arguments.model);
  if (device == "nop" && arguments.device.empty())
    LogWarning(
        "the file's destination is NOP, so its outputs are zeros; add --device cpu or --device hexagon to "
        "compute them");
  for (size_t index = 0; logs_placement && index < tables.nodes.size(); ++index)
    LogPlacement(tables.nodes[index].name, tables.nodes[index].type,
                 Cat("/job:localhost/replica:0/task:0/device:", destination.device_type(), ":0"));
}

std::vector<Tensor> TablesJob::Step(Cancellation& cancellation) const {
  const std::vector<Tensor> all = part_->Run(inputs_, cancellation);
  std::vector<Tensor> chosen;
  chosen.reserve(output_positions_.size());
  for (const size_t position : output_positions_) chosen.push_back(all[position]);
  return chosen;
}

}  // namespace runnel
