#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace runnel {

// From pointers to names, which must be unique by now. All but its name and edges is moved out of `node`.
NodeSpec TakeSpec(Node& node);

// "output_name:0", as a function's body names a port. Empty if the node has no such port.
std::optional<std::string> NameOfPort(Endpoint value, const Signature& signature);

// A graph with _Arg and _Retval nodes, as a function. Its nodes are given unique names, and lose their
// attributes.
FunctionSpec TakeFunctionSpec(Graph& graph, std::string name, const SignatureSource& ops);

// The functions that `nodes` may call, directly or not. Null if `library` is.
std::shared_ptr<const FunctionLibrary> PickFunctions(const FunctionLibrary* library,
                                                     const std::vector<NodeSpec>& nodes);

}  // namespace runnel
