#pragma once

#include "compiler/fuse/fuse.h"

namespace runnel {

// Gives the products of a fused graph's chains their packed weights in `precision`, which the processor has,
// and keeps narrow what passes between chains. Products that the graph had in bfloat16 get that in any case.
PrecisionReport NarrowLayers(Graph& graph, Precision precision,
                             const std::function<void(Graph graph)>& calibrate);

}  // namespace runnel
