#pragma once

#include "ops/data/dataset.h"

namespace runnel::data {

// One element from some whose components stand in a row in `parts`.
Element Stack(const Element& parts, size_t components);

// MapAndBatch's batches, of the results that `input` yields. It sets the cardinality, from that of the
// elements.
Opener Batched(Dataset& dataset, Opener input, int64_t cardinality, int64_t size, bool drops_remainder);

}  // namespace runnel::data
