#pragma once

// Reverse-mode differentiation, for SymbolicGradient and TF_AddGradients.

#include "compiler/expand.h"

namespace runnel {

// Emits the gradients of the sum of `ys`, weighted by `dys`, with respect to each of `xs`. The values may lie
// in any graph. One that no `ys` depend on has no node. An op between them that has no gradient is NOT_FOUND.
Endpoints EmitGradients(Emitter& emit, const Endpoints& ys, const Endpoints& dys, const Endpoints& xs);

// Turns a SymbolicGradient node into a call.
void ExpandSymbolicGradient(Node& node, NewFunctions& functions);

}  // namespace runnel
