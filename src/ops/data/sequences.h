#pragma once

#include "ops/data/dataset.h"

namespace runnel::data {

Opener Skipping(Opener input, int64_t count);

// The elements of `count` iterators, each opened when the last has ended.
Opener Chained(int64_t count, std::function<IteratorPtr(int64_t part)> open);

// `count` passes, or with a negative count, passes until one is empty.
Opener Repeated(DatasetPtr source, Opener pass, int64_t count);
int64_t RepeatedCardinality(int64_t cardinality, int64_t count);

// A number of shards that AutoShardDataset is to fill in.
inline constexpr int64_t kShardHint = -1;
// ShardDataset's maker.
Opener Shard(Dataset& dataset);

}  // namespace runnel::data
