#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "graph/signature.h"
#include "runtime/device.h"

namespace runnel {

// Turns each initialised variable of `device` that the lowered graph only reads into a constant, and returns
// those variables. The constants share their elements, and the graph is right until one is written.
std::vector<std::shared_ptr<ResourceSlot>> FreezeVariables(Graph& graph, const Device& device);

// False only if a step of the lowered graph neither changes a resource nor leaves a tensor in one.
bool MayChangeState(const Graph& graph, const SignatureSource& ops);

}  // namespace runnel
