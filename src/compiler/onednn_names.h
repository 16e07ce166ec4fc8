#pragma once

#include "graph/spec.h"

namespace runnel {

// A stock task renames ops for oneDNN after it has split a function (MatMul becomes _MklMatMul), and merges a
// few. This gives a component that it sends the ordinary ops back.
void UndoOneDnnNames(FunctionSpec& function);

}  // namespace runnel
