#pragma once

#include "graph/check.h"
#include "graph/graph.h"
#include "runtime/device.h"

namespace runnel {

// Moves each initialised variable that `graph` only reads out of `device` and into a constant. No other
// graph may use the device afterwards. `types` are those of the lowered graph.
void FreezeVariables(Graph& graph, const std::vector<NodeTypes>& types, const Device& device);

// The same, but the variables stay, so the graph holds good until one is written. Returns them.
std::vector<std::shared_ptr<ResourceSlot>> CopyVariablesIn(Graph& graph, const std::vector<NodeTypes>& types,
                                                           const Device& device);

// False only if a step of the lowered graph neither changes a resource nor leaves a tensor in one.
bool MayChangeState(const Graph& graph, const SignatureSource& ops);

}  // namespace runnel
