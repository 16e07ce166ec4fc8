#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "runtime/device.h"

namespace runnel {

// Turns each initialised variable of `device` that the lowered graph only reads into a constant, and returns
// those variables. The constants share their elements, and the graph is right until one is written.
std::vector<std::shared_ptr<ResourceSlot>> FreezeVariables(Graph& graph, const Device& device);

}  // namespace runnel
