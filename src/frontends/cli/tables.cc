#include "frontends/cli/tables.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/log.h"
#include "compiler/place/placement_log.h"
#include "frontends/cli/arguments.h"
#include "frontends/cli/inputs.h"

namespace runnel {

CheckedTables ReadTables(const ModelArguments& arguments) {
  Require(arguments.tags.empty() && arguments.checkpoint.empty() && arguments.signature.empty() &&
              arguments.target.empty() && arguments.trace.empty() && arguments.byte_inputs.empty(),
          arguments.model,
          ": a .gti file takes no --tags, --checkpoint, --signature, --target, --trace or --input-bytes; "
          "leave them out");
  return ReadCheckedTables(arguments.model);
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

TablesJob::TablesJob(const ModelArguments& arguments, std::vector<std::string> outputs, bool logs_placement)
    : output_names_(std::move(outputs)) {
  const CheckedTables checked = ReadTables(arguments);
  const Tables& tables = checked.tables;
  std::string device = arguments.device;
  if (device.empty()) device = tables.destination == Tables::Destination::kHexagon ? "hexagon" : "nop";
  const TableDestination destination(device);
  InContext([&] { model_.emplace(checked, device); }, arguments.model);
  const ModelInterface& ports = model_->interface();
  std::vector<std::string> needed, names;
  for (const ModelPort& input : ports.inputs) needed.push_back(input.name);
  std::vector<GivenInput> given = ReadGivenInputs(arguments);
  CompleteInputs(given, needed, arguments.draws_inputs,
                 [&](const std::string& name) { return ports.inputs[model_->FindInput(name)].name; });
  std::vector<Tensor> values;
  for (const GivenInput& input : given) {
    const size_t position = InContext([&] { return model_->FindInput(input.name); }, arguments.model);
    const Tensor value = input.ValueFor(ports.inputs[position].spec);
    names.push_back(input.name);
    values.push_back(InContext([&] { return model_->Accept(input.name, value); }, input.source));
  }
  const bool wants_all = output_names_.empty();
  for (size_t index = 0; wants_all && index < ports.outputs.size(); ++index)
    output_names_.push_back(ports.outputs[index].name);
  InContext(
      [&] {
        inputs_ = model_->Order(names, values);
        for (const std::string& name : output_names_) model_->FindOutput(name);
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
  return model_->Run(inputs_, output_names_, cancellation);
}

}  // namespace runnel
