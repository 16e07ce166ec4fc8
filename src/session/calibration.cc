#include "session/calibration.h"

#include "base/error.h"

namespace runnel {

std::string Narrowed::Describe(std::span<const std::string> output_names) const {
  if (precision == Precision::kFloat32) return {};
  std::string text = Cat("Products in ", precision, ": ", products.narrow, "\n");
  if (products.uncalibrated > 0) {
    text += Cat("Convolutions in float32 for want of samples: ", products.uncalibrated,
                " (a step that changes state takes none)\n");
  }
  for (const std::string& label : products.too_lossy)
    text += Cat("In float32, as it would lose too much: ", label, "\n");
  if (samples > 0) text += Cat("Error against float32, on the calibration samples (", samples, ")\n");
  for (size_t index = 0; index < errors.size(); ++index)
    text += Cat("  ", output_names[index], ": ", errors[index], "\n");
  return text;
}

}  // namespace runnel
