#pragma once

#include "runtime/registry.h"

namespace runnel {

void AddActivationOps(OpRegistry& ops);
void AddArithmeticOps(OpRegistry& ops);
void AddBinningOps(OpRegistry& ops);
void AddCastOps(OpRegistry& ops);
void AddCheckNumericsOps(OpRegistry& ops);
void AddComparisonOps(OpRegistry& ops);
void AddIntegralOps(OpRegistry& ops);
void AddIsotonicOps(OpRegistry& ops);
void AddRankingOps(OpRegistry& ops);
void AddReductionOps(OpRegistry& ops);
void AddScanOps(OpRegistry& ops);
void AddSegmentOps(OpRegistry& ops);
void AddSelectOps(OpRegistry& ops);
void AddSequenceOps(OpRegistry& ops);
void AddSpecialFunctionOps(OpRegistry& ops);
void AddSumOfListOps(OpRegistry& ops);
void AddUnaryOps(OpRegistry& ops);

inline void AddMathOps(OpRegistry& ops) {
  AddActivationOps(ops);
  AddArithmeticOps(ops);
  AddBinningOps(ops);
  AddCastOps(ops);
  AddCheckNumericsOps(ops);
  AddComparisonOps(ops);
  AddIntegralOps(ops);
  AddIsotonicOps(ops);
  AddRankingOps(ops);
  AddReductionOps(ops);
  AddScanOps(ops);
  AddSegmentOps(ops);
  AddSelectOps(ops);
  AddSequenceOps(ops);
  AddSpecialFunctionOps(ops);
  AddSumOfListOps(ops);
  AddUnaryOps(ops);
}

}  // namespace runnel
