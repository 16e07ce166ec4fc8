#pragma once

#include <absl/functional/function_ref.h>

#include "compute/dnn/window.h"

namespace runnel {

// The tile size of the fastest Winograd convolution for shapes like this one, or 0 if the direct sum is about
// as fast. `time_ns(tile size)` measures one way. The process keeps the answer, so that equal inputs go on
// giving equal bits.
int ChooseTileSize(const ConvShape& shape, absl::FunctionRef<double(int)> time_ns);

}  // namespace runnel
