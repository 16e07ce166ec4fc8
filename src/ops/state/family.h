#pragma once

#include "runtime/registry.h"

namespace runnel {

void AddAccumulatorOps(OpRegistry& ops);
void AddBarrierOps(OpRegistry& ops);
void AddListOps(OpRegistry& ops);
void AddMapOps(OpRegistry& ops);
void AddMutexOps(OpRegistry& ops);
void AddOptimizerOps(OpRegistry& ops);
void AddOptionalOps(OpRegistry& ops);
void AddQueueOps(OpRegistry& ops);
void AddStackOps(OpRegistry& ops);
void AddStagingMapOps(OpRegistry& ops);
void AddStagingOps(OpRegistry& ops);
void AddTableOps(OpRegistry& ops);
void AddTensorArrayOps(OpRegistry& ops);
void AddVariableOps(OpRegistry& ops);
void AddVariableUpdateOps(OpRegistry& ops);

inline void AddStateOps(OpRegistry& ops) {
  AddAccumulatorOps(ops);
  AddBarrierOps(ops);
  AddListOps(ops);
  AddMapOps(ops);
  AddMutexOps(ops);
  AddOptimizerOps(ops);
  AddOptionalOps(ops);
  AddQueueOps(ops);
  AddStackOps(ops);
  AddStagingMapOps(ops);
  AddStagingOps(ops);
  AddTableOps(ops);
  AddTensorArrayOps(ops);
  AddVariableOps(ops);
  AddVariableUpdateOps(ops);
}

}  // namespace runnel
