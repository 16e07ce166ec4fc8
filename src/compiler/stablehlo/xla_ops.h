#pragma once

#include "compiler/expand.h"

namespace runnel::stablehlo {

// XlaCallModule becomes a call of its module's ops, and the other Xla ops that have a plain twin become that.
// What a module needs and Runnel lacks is left as nodes whose ops have those names, such as "stablehlo.send".
void ExpandXlaOp(Graph& graph, Node& node, NewFunctions& functions);

}  // namespace runnel::stablehlo
