#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "exec/offloaded_part.h"
#include "transfer/check.h"

namespace runnel {

// Somewhere that tables run.
class Destination {
 public:
  virtual ~Destination() = default;
  // As a placement log shows it: "HEXAGON".
  virtual std::string_view device_type() const = 0;
  // The shapes of its outputs are padded to four sizes. An input may leave the padding out.
  virtual std::shared_ptr<OffloadedPart> Load(const CheckedTables& tables) const = 0;
};

// "nop", "cpu" or "hexagon". Throws an Error that says what to install, if something is missing.
std::unique_ptr<Destination> OpenDestination(std::string_view name);

// Throws INVALID_ARGUMENT unless `value` has the dtype and, once padded, the shape of the input.
void CheckTableInput(const Tables::Port& input, const Tensor& value);
void CheckTableInputs(std::span<const Tables::Port> inputs, std::span<const Tensor> values);

}  // namespace runnel
