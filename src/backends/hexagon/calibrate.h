#pragma once

#include <map>
#include <vector>

#include "backends/hexagon/check.h"
#include "kernels/quantize.h"

namespace runnel {

// The inputs of one step.
using Sample = std::vector<Tensor>;

// For each float output of a node, the narrowest range that holds zero and all its finite values.
std::map<Tables::Edge, ValueRange> Calibrate(const CheckedTables& tables, const std::vector<Sample>& samples);

std::vector<OutputError> CompareOutputs(const CheckedTables& tables, const CheckedTables& reference,
                                        const std::vector<Sample>& samples);

}  // namespace runnel
