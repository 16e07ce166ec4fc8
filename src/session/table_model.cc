#include "session/table_model.h"

#include "base/error.h"
#include "graph/import.h"
#include "session/input_conversion.h"

namespace runnel {
namespace {

std::vector<ModelPort> PortsOf(const std::vector<Tables::Port>& ports) {
  std::vector<ModelPort> listed;
  listed.reserve(ports.size());
  for (const Tables::Port& port : ports)
    listed.push_back(
        {port.name, port.name, {port.dtype, port.shape ? PartialShape(*port.shape) : PartialShape()}});
  return listed;
}

size_t FindPort(const std::vector<ModelPort>& ports, std::string_view role, const std::string& name) {
  const TensorName wanted = ParseTensorName(name);
  std::vector<std::string_view> known;
  for (const ModelPort& port : ports) {
    const TensorName own = ParseTensorName(port.name);
    if (own.node == wanted.node && own.port == wanted.port) return known.size();
    known.push_back(port.name);
  }
  throw NotFound("the tables have no ", role, " named '", name, "'; ", SuggestNames(name, known));
}

}  // namespace

CheckedTables ReadCheckedTables(const std::string& path) {
  Tables tables = ReadGti(path);
  try {
    return CheckedTables(std::move(tables));
  } catch (const Error& error) {
    throw Error(error.code(), Cat(path, ": ", error.what(), "; write the file again with `runnel transfer`"));
  }
}

TableModel::TableModel(const CheckedTables& checked, std::string_view device)
    : inputs_(checked.tables.inputs),
      interface_{PortsOf(inputs_), PortsOf(checked.tables.outputs)},
      part_(TableDestination(device).Load(checked)) {}

size_t TableModel::FindInput(const std::string& name) const {
  return FindPort(interface_.inputs, "input", name);
}
size_t TableModel::FindOutput(const std::string& name) const {
  return FindPort(interface_.outputs, "output", name);
}

Tensor TableModel::Accept(const std::string& name, const Tensor& value) const {
  const Tables::Port& port = inputs_[FindInput(name)];
  Tensor converted = ConvertInput(name, value, port.dtype);
  CheckTableInput(port, converted);
  return converted;
}

std::vector<Tensor> TableModel::Order(const std::vector<std::string>& names,
                                      const std::vector<Tensor>& values) const {
  std::vector<Tensor> inputs(inputs_.size());
  for (size_t index = 0; index < names.size(); ++index) {
    Tensor& input = inputs[FindInput(names[index])];
    Require(!input.has_value(), "the input '", names[index], "' is fed twice; leave one out");
    input = Accept(names[index], values[index]);
  }
  for (size_t index = 0; index < inputs.size(); ++index)
    Require(inputs[index].has_value(), "the tables need '", inputs_[index].name,
            "' as input; feed a value for it");
  return inputs;
}

std::vector<Tensor> TableModel::Run(const std::vector<Tensor>& inputs,
                                    const std::vector<std::string>& outputs,
                                    Cancellation& cancellation) const {
  const std::vector<Tensor> all = part_->Run(inputs, cancellation);
  std::vector<Tensor> chosen;
  chosen.reserve(outputs.size());
  for (const std::string& name : outputs) chosen.push_back(all[FindOutput(name)]);
  return chosen;
}

}  // namespace runnel
