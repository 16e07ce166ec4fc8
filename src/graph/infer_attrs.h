#pragma once

#include <span>

#include "graph/signature.h"

namespace runnel {

// Completes a new node's attributes: the dtypes and list lengths that its inputs imply, and then the
// defaults. The op may have one list of unknown length, or several of the same.
void InferAttrs(const Signature& signature, std::span<const DType> inputs, Attrs& attrs);

}  // namespace runnel
