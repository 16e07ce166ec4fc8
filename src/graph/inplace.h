#pragma once

#include "graph/graph.h"
#include "graph/signature.h"

namespace runnel {

// In TensorFlow the Inplace ops write into their input's buffer, so the change reaches the input's later
// readers, and the variable that it was read from. Runnel's kernels write only into a ref variable's storage,
// since any other may be a constant's or the caller's. Where the change could be seen, this moves the value
// into a temporary ref variable, and assigns it back if it came from a resource variable. Calls must be
// inlined.
void ExposeInplaceWrites(Graph& graph, const SignatureSource& ops);

}  // namespace runnel
