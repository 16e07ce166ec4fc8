#pragma once

#include "runtime/registry.h"

namespace runnel {

void AddBandedOps(OpRegistry& ops);
void AddCrossProductOps(OpRegistry& ops);
void AddDecompositionOps(OpRegistry& ops);
void AddEinsumOps(OpRegistry& ops);
void AddMatMulOps(OpRegistry& ops);
void AddSolverOps(OpRegistry& ops);

inline void AddLinalgOps(OpRegistry& ops) {
  AddBandedOps(ops);
  AddCrossProductOps(ops);
  AddDecompositionOps(ops);
  AddEinsumOps(ops);
  AddMatMulOps(ops);
  AddSolverOps(ops);
}

}  // namespace runnel
