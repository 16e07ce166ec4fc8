#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backends/hexagon/check.h"

namespace runnel {

// The inputs of one step.
using Sample = std::vector<Tensor>;

struct ValueRange {
  float min = 0;
  float max = 0;
};

// For each float output of a node, the narrowest range that holds zero and all its finite values.
std::map<Tables::Edge, ValueRange> Calibrate(const CheckedTables& tables, const std::vector<Sample>& samples);

// How far one output lies from the reference's, over all samples.
struct OutputError {
  double largest = 0;
  double largest_value = 0;
  // The root of the mean square, as a share of the reference's.
  double relative = 0;
  // Of float rows: the share whose largest element is in the same place. Of other elements: the share that is
  // equal.
  std::optional<double> agreement;
};

std::vector<OutputError> CompareOutputs(const CheckedTables& tables, const CheckedTables& reference,
                                        const std::vector<Sample>& samples);

}  // namespace runnel
