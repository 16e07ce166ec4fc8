#pragma once

// What keeps a plan's weights from being held twice: in the packed and the plain layout, or by two plans.

#include <absl/functional/function_ref.h>

#include "graph/graph.h"

namespace runnel {

// Offers `exchange` the weights of each layer, and each constant filter that one fused convolution alone
// reads, and whose packed form is of the same size. It returns that filter after PackInPlace, or no value to
// leave it as it is.
void PackFilters(Graph& graph, absl::FunctionRef<Tensor(const Tensor& filter)> exchange);

// The same, for the filters that nothing else holds, each in its own memory.
void PackFilters(Graph& graph);

// Puts the graph's constants into the constant pool.
void ShareConstants(Graph& graph);

}  // namespace runnel
