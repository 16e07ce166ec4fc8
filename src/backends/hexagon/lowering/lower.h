#pragma once

#include <string>
#include <vector>

#include "backends/hexagon/facts.h"
#include "formats/gti.h"

namespace runnel {

bool HasLowering(std::string_view op);

// Turns a graph into tables, whose inputs and outputs are its _Arg and _Retval nodes under these names. What
// the tables cannot hold becomes extra nodes or constants, or else throws an Error that names the node.
Tables LowerToTables(const Graph& graph, const GraphFacts& facts, const std::vector<std::string>& input_names,
                     const std::vector<std::string>& output_names);

}  // namespace runnel
