#pragma once

#include "ops/xla/element_function.h"

namespace runnel::xla {

// For each i in order, combines element i of the updates into element targets[i] of the results. A negative
// target is skipped.
void ScatterElements(const ElementFunction& combine, const Tensors& updates, std::span<const int64_t> targets,
                     std::span<Tensor* const> results);

}  // namespace runnel::xla
