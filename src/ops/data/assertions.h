#pragma once

#include "ops/data/dataset.h"

namespace runnel::data {

// Throws INVALID_ARGUMENT if an assert_next or assert_prev in a whole pipeline does not hold. They speak of
// the pipeline as TensorFlow has rewritten it, so they can be judged only if its options turn all rewrites
// off.
void CheckAssertions(const Dataset& pipeline, const DataOptions& options);

}  // namespace runnel::data
