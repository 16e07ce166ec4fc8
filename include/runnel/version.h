#pragma once

#include "runnel/export.h"

namespace runnel::v1 {

// Such as "0.1.0".
RUNNEL_API const char* Version() noexcept;

// What Runnel's kernels use on this processor, such as "AVX2".
RUNNEL_API const char* VectorInstructions() noexcept;

}  // namespace runnel::v1
