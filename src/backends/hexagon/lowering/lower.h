#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/hexagon/facts.h"
#include "formats/gti.h"

namespace runnel {

struct NamedEndpoint {
  std::string name;
  Endpoint value;
};

bool HasLowering(std::string_view op);

// `nodes` has producers first, and reads only `inputs`, constants and itself. What the tables cannot hold
// becomes extra nodes or constants, or else throws an Error that names the node.
Tables LowerToTables(std::span<Node* const> nodes, const std::vector<NamedEndpoint>& inputs,
                     const std::vector<NamedEndpoint>& outputs, const GraphFacts& facts);

}  // namespace runnel
