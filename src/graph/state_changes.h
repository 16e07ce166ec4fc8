#pragma once

#include <string>

#include "graph/graph.h"
#include "graph/signature.h"
#include "graph/spec.h"

namespace runnel {

// False only if a step of the lowered graph neither changes a resource nor leaves a tensor in one.
bool MayChangeState(const Graph& graph, const SignatureSource& ops);
// The same for a call of a function.
bool MayChangeState(const FunctionLibrary& library, const std::string& function, const SignatureSource& ops);

}  // namespace runnel
