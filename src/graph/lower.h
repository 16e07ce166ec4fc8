#pragma once

#include <functional>

#include "graph/graph.h"
#include "graph/signature.h"

namespace runnel {

struct LowerOptions {
  bool lowers_control_flow = true;
  // For a graph that will be placed: a body's devices are completed from its caller's, and _noinline is
  // overruled, since only an inlined body can span devices.
  bool for_placement = false;
  // Called first on each node, which it may rewrite, as into a call of a function that it adds to the
  // library.
  std::function<void(Node& node)> expand;
};

// Inlines calls, turns If, Case and While into Switch, Merge and frames, and prunes. A call stays a call
// if its function is recursive or marked _noinline, or once the graph is very large or deeply nested.
// It ends with ExposeInplaceWrites.
void LowerGraph(Graph& graph, const SignatureSource& ops, const LowerOptions& options = {});

// Whether `node` is a call, an If, a Case or a While.
bool RunsFunctions(std::string_view op);
inline bool RunsFunctions(const Node& node) { return RunsFunctions(node.op); }

}  // namespace runnel
