#include "backends/hexagon/destinations/table_destination.h"
#include "base/error.h"

namespace runnel {

void CheckTableInput(const Tables::Port& input, const Tensor& value) {
  Require(CodeDType(value.dtype()) == CodeDType(input.dtype), "input '", input.name, "' must be of dtype ",
          input.dtype, " but is given ", value, "; convert it first");
  Require(value.rank() <= 4 && PaddedToFour(value.shape()) == input.shape, "input '", input.name,
          "' must have shape ", *input.shape, ", with or without the leading ones, but is given ", value,
          "; reshape it, or transfer the model for that shape");
}

void CheckTableInputs(std::span<const Tables::Port> inputs, std::span<const Tensor> values) {
  Require(inputs.size() == values.size(), "the tables take ", inputs.size(), " inputs but are given ",
          values.size());
  for (size_t index = 0; index < inputs.size(); ++index) CheckTableInput(inputs[index], values[index]);
}

}  // namespace runnel
