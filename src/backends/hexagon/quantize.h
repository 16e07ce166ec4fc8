#pragma once

#include "backends/hexagon/calibrate.h"

namespace runnel {

// Takes tables that Runnel lowered, and runs each convolution and matmul that has constant weights in 8 bits.
// Inputs and outputs keep their dtypes. Throws INVALID_ARGUMENT if there is no such node.
Tables Quantize(const CheckedTables& floats, const std::vector<Sample>& samples);

}  // namespace runnel
