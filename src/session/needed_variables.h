#pragma once

#include <span>

#include "graph/graph.h"
#include "runtime/device.h"

namespace runnel {

// Makes `restore` skip the resource variables that none of `users` names, such as an optimiser's, or the
// second copy of its weights that Keras exports. All the graphs are lowered.
void SkipUnusedVariables(Graph& restore, std::span<const Graph* const> users, const Device& device);

}  // namespace runnel
