#pragma once

#include <string>
#include <string_view>

#include "graph/spec.h"

namespace runnel {

// A serialised GraphDef, for code that may not see protobuf. Bad bytes, and a graph past 2 GiB, are
// INVALID_ARGUMENT.
std::string SerializeGraph(const GraphSpec& graph);
GraphSpec ParseGraph(std::string_view bytes);

}  // namespace runnel
