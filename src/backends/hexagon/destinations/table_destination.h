#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "backends/hexagon/check.h"
#include "compiler/partition/destination.h"
#include "formats/session_config.h"

namespace runnel {

// Where tables run: on the executor in this process, on Hexagon, or nowhere, which gives zeros.
class TableDestination : public Destination {
 public:
  // "cpu", "hexagon" or "nop". Throws an Error that says what to install, if something is missing.
  explicit TableDestination(std::string_view name);

  std::string device_type() const override;
  void Check(Graph part, const std::vector<PartialShape>& input_shapes) const override;
  std::shared_ptr<OffloadedPart> Take(Graph part) const override;

  // The shapes of its outputs are padded to four sizes. An input may leave the padding out.
  std::shared_ptr<OffloadedPart> Load(const CheckedTables& tables) const;

 private:
  std::string name_;
};

// The accelerator that a configuration asks for, or null.
std::shared_ptr<const Destination> OpenDestination(const SessionConfig& config);

// Throws INVALID_ARGUMENT unless `value` has the dtype and, once padded, the shape of the input.
void CheckTableInput(const Tables::Port& input, const Tensor& value);
void CheckTableInputs(std::span<const Tables::Port> inputs, std::span<const Tensor> values);

}  // namespace runnel
