#pragma once

#include "ops/data/dataset.h"

namespace runnel::data {

// MapAndBatch's batches, of the results that `input` yields. It sets the cardinality, from that of the
// elements.
Opener Batched(Dataset& dataset, Opener input, int64_t cardinality, int64_t size, bool drops_remainder);

}  // namespace runnel::data
