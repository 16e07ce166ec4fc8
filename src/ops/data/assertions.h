#pragma once

#include "ops/data/dataset.h"

namespace runnel::data {

// Throws INVALID_ARGUMENT if an assert_next or assert_prev in a whole pipeline does not hold. They speak of
// the pipeline as TensorFlow has rewritten it, so unless its options turn all rewrites off, only one that
// names an unknown stage fails.
void CheckAssertions(const Dataset& pipeline, const DataOptions& options);

}  // namespace runnel::data
