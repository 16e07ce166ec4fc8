#pragma once

#include <string_view>
#include <vector>

#include "formats/gti.h"
#include "graph/graph.h"

namespace runnel {

bool HasLowering(std::string_view op);

struct LoweredGraph {
  Tables tables;
  // The tables pad each to four sizes.
  std::vector<Shape> output_shapes;
};

// The tables' inputs and outputs are the graph's _Arg and _Retval nodes, under their names. What the tables
// cannot hold becomes extra nodes or constants, or else throws an Error that names the node.
LoweredGraph LowerToTables(Graph graph, const std::vector<PartialShape>& input_shapes);

}  // namespace runnel
