#pragma once

#include <span>
#include <string>
#include <vector>

#include "compiler/fuse/fuse.h"
#include "kernels/quantize.h"

namespace runnel {

// The feeds of some typical steps. They give int8 its ranges, and show what a narrow precision loses.
using Samples = std::vector<std::vector<Tensor>>;

// What a narrow precision has made of a step.
struct Narrowed {
  Precision precision = Precision::kFloat32;
  PrecisionReport products;
  size_t samples = 0;
  // By output, against float32 on the samples.
  std::vector<OutputError> errors;

  // Some lines for a user, or none for float32.
  std::string Describe(std::span<const std::string> output_names) const;
};

}  // namespace runnel
