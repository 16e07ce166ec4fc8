#pragma once

#include "compiler/function_plan.h"

namespace runnel {

// Gives each _Arg of a lowered graph its device. A packed one becomes an _Arg for each member, of which a
// reader gets the one on its own device. The _Arg nodes are numbered afresh, and the result says what each
// number stands for.
std::vector<Component::Argument> UnpackArguments(Graph& graph, const FunctionPlanOptions& options);

}  // namespace runnel
