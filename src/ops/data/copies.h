#pragma once

#include <vector>

#include "tensor/tensor.h"

namespace runnel::data {

// TensorFlow unfolds a pipeline into a tree before it reads it, so a dataset that is used twice draws the
// same numbers twice: the two sides of zip(d.map(f), d.map(g)) stay in step although d shuffles. This does
// the same for the inputs of one op, by copying each dataset that may draw and that an earlier input reaches
// too.
void CopySharedDatasets(std::vector<Tensor>& inputs);

}  // namespace runnel::data
