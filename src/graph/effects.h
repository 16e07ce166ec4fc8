#pragma once

// What a node does to state, beyond what its signature's `is_stateful` says.

#include "graph/graph.h"

namespace runnel {

// TensorFlow calls it stateless, but it reaches files or containers by name, writes in place, or is there to
// fail.
bool HidesState(const Node& node);
// It is stateful or takes a resource, but changes nothing.
bool OnlyReadsState(const Node& node);

}  // namespace runnel
