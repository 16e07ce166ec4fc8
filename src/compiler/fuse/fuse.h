#pragma once

#include <functional>

#include "graph/graph.h"
#include "tensor/precision.h"

namespace runnel {

// How many products with constant weights run in each precision.
struct PrecisionReport {
  int narrow = 0;
  // The labels of those that stay in float32 because int8 would lose too much.
  std::vector<std::string> too_lossy;
  // Convolutions that stay in float32 because int8 had no samples.
  int uncalibrated = 0;
};

struct FuseOptions {
  // One for which the processor has no instructions is logged, and counts as float32.
  Precision precision = Precision::kFloat32;
  // Runs a fused float32 graph on sample inputs. May be null.
  std::function<void(Graph graph)> calibrate;
};

// Joins groups of nodes into ops that only Runnel has, as docs/internals/fusion.md describes, and prunes. The
// graph has been checked. The shapes, by index, are those that the caller checks its arguments against.
PrecisionReport FuseKernels(Graph& graph, std::vector<PartialShape> argument_shapes = {},
                            const FuseOptions& options = {});

}  // namespace runnel
