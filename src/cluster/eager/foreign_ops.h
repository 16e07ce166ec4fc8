#pragma once

#include <memory>

#include "graph/graph.h"
#include "graph/spec.h"

namespace runnel {

// An op that Runnel lacks can still run on a stock task. A function's body names outputs, which only the op's
// signature could number, so each such node passes through placement as a stand-in, whose ports and dtypes
// are those that its neighbours use.

// The same library if it has no such op.
std::shared_ptr<const FunctionLibrary> DisguiseForeignOps(std::shared_ptr<const FunctionLibrary> library);
void RevealForeignOps(FunctionSpec& function);
std::shared_ptr<const FunctionLibrary> RevealForeignOps(std::shared_ptr<const FunctionLibrary> library);

// For the part of a function that a Runnel task is to run. Throws UNIMPLEMENTED if it has such an op.
void RefuseForeignOps(const Graph& graph);
// A client registers every function everywhere, even those that it runs itself, so this only logs.
void WarnOfForeignOps(const FunctionSpec& function);

}  // namespace runnel
