#pragma once

// Holds equal constants once in a process, whichever plan, session or request they came from. The pool keeps
// nothing alive: a constant is freed with the last tensor that shows it. Thread-safe.

#include "tensor/tensor.h"

namespace runnel {

// A read-only tensor equal to `value`, whose elements are those of an earlier constant with the same bytes if
// there is one. Small, volatile and non-numeric tensors are returned as they are.
Tensor ShareConstant(Tensor value);

}  // namespace runnel
