#pragma once

#include "runtime/registry.h"

namespace runnel {

// Runnel's own ops, which only FuseKernels makes.

void AddAttentionOps(OpRegistry& ops);
void AddGatherConcatOps(OpRegistry& ops);
void AddRowProgramOps(OpRegistry& ops);

inline void AddFusedOps(OpRegistry& ops) {
  AddAttentionOps(ops);
  AddGatherConcatOps(ops);
  AddRowProgramOps(ops);
}

}  // namespace runnel
