#pragma once

#include "tensor/tensor.h"

namespace runnel {

// `x` itself unless it is complex.
Tensor Conjugated(Tensor x);

}  // namespace runnel
