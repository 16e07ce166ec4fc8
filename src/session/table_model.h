#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/hexagon/destinations/table_destination.h"
#include "session/model_interface.h"

namespace runnel {

// Reads and checks a `.gti` file. Errors name it.
CheckedTables ReadCheckedTables(const std::string& path);

// A `.gti` file, loaded on a device. Thread-safe.
class TableModel {
 public:
  // `device` is as TableDestination takes it.
  TableModel(const CheckedTables& checked, std::string_view device);
  TableModel(const std::string& path, std::string_view device)
      : TableModel(ReadCheckedTables(path), device) {}

  const ModelInterface& interface() const { return interface_; }
  // The position of a port, whose name may leave out ":0". An unknown one is NOT_FOUND.
  size_t FindInput(const std::string& name) const;
  size_t FindOutput(const std::string& name) const;

  // Converts and checks a value for one input, or for each, which it puts in the order of the inputs.
  Tensor Accept(const std::string& name, const Tensor& value) const;
  std::vector<Tensor> Order(const std::vector<std::string>& names, const std::vector<Tensor>& values) const;
  std::vector<Tensor> Run(const std::vector<Tensor>& inputs, const std::vector<std::string>& outputs,
                          Cancellation& cancellation) const;

 private:
  std::vector<Tables::Port> inputs_;
  ModelInterface interface_;
  std::shared_ptr<OffloadedPart> part_;
};

}  // namespace runnel
