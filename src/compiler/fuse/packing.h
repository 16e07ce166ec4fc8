#pragma once

// What keeps a plan's weights from being held twice: in the packed and the plain layout, or by two plans.

#include <absl/functional/function_ref.h>

#include "graph/graph.h"

namespace runnel {

// Offers `exchange` each constant filter that one fused convolution alone reads, and whose packed form is of
// the same size. It returns that filter after PackInPlace, or no value to leave it as it is.
void PackFilters(Graph& graph, absl::FunctionRef<Tensor(const Tensor& filter)> exchange);

// Puts the graph's constants into the constant pool.
void ShareConstants(Graph& graph);

}  // namespace runnel
