#pragma once

#include "runtime/registry.h"

namespace runnel {
namespace data {

void AddBatchingOps(OpRegistry& ops);
void AddCacheOps(OpRegistry& ops);
void AddDistributionOps(OpRegistry& ops);
void AddFileSourceOps(OpRegistry& ops);
void AddFoldOps(OpRegistry& ops);
void AddGraphOps(OpRegistry& ops);
void AddInterleaveOps(OpRegistry& ops);
void AddIteratorOps(OpRegistry& ops);
void AddMappingOps(OpRegistry& ops);
void AddSequenceOps(OpRegistry& ops);
void AddShuffleOps(OpRegistry& ops);
void AddSourceOps(OpRegistry& ops);
void AddTuningOps(OpRegistry& ops);
void AddWindowOps(OpRegistry& ops);

}  // namespace data

inline void AddDataOps(OpRegistry& ops) {
  data::AddBatchingOps(ops);
  data::AddCacheOps(ops);
  data::AddDistributionOps(ops);
  data::AddFileSourceOps(ops);
  data::AddFoldOps(ops);
  data::AddGraphOps(ops);
  data::AddInterleaveOps(ops);
  data::AddIteratorOps(ops);
  data::AddMappingOps(ops);
  data::AddSequenceOps(ops);
  data::AddShuffleOps(ops);
  data::AddSourceOps(ops);
  data::AddTuningOps(ops);
  data::AddWindowOps(ops);
}

}  // namespace runnel
