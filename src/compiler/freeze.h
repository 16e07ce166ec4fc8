#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"
#include "runtime/device.h"

namespace runnel {

// Turns each initialised variable of `device` that the lowered graph only reads into a constant, and returns
// those variables. The constants share their elements, and the graph is right until one is written.
std::vector<std::shared_ptr<ResourceSlot>> FreezeVariables(Graph& graph, const Device& device);

// Keras on JAX assigns each of a model's states after every call, mostly the value that it has just read.
// This drops such assignments from a lowered graph that writes the variable in no other way, so that it can
// be frozen.
void DropWriteBacks(Graph& graph);

}  // namespace runnel
