#pragma once

#include <span>

#include "tensor/tensor.h"

namespace runnel {

// The parts one after another, and then copies of the first row until there are `least_rows`. With `pads`, a
// part that is shorter on another axis is filled up with its own first element. Parts that do not fit are
// INVALID_ARGUMENT.
Tensor JoinRows(std::span<const Tensor> parts, int64_t least_rows = 0, bool pads = false);

}  // namespace runnel
