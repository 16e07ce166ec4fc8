#pragma once

#include <vector>

#include "graph/graph.h"
#include "runtime/device.h"

namespace runnel {

// On a _Recv: the shape that its tensor should have. Nothing checks it, so it only guides offloading.
inline constexpr char kExpectedShape[] = "_expected_shape";

// Cuts the largest parts that the device's destination can run out of a lowered graph, and puts a
// `_RunnelOffloaded` node in the place of each. It logs how much work stays on the host.
void Offload(Graph& graph, const std::vector<PartialShape>& arguments, const Device& device);

}  // namespace runnel
