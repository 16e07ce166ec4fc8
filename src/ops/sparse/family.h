#pragma once

#include "runtime/registry.h"

namespace runnel {

void AddCrossOps(OpRegistry& ops);
void AddRaggedOps(OpRegistry& ops);
void AddRaggedRowOps(OpRegistry& ops);
void AddSetOps(OpRegistry& ops);
void AddSparseArithmeticOps(OpRegistry& ops);
void AddSparseMergeOps(OpRegistry& ops);
void AddSparsePieceOps(OpRegistry& ops);
void AddSparseRecordOps(OpRegistry& ops);
void AddSparseTensorOps(OpRegistry& ops);

inline void AddSparseOps(OpRegistry& ops) {
  AddCrossOps(ops);
  AddRaggedOps(ops);
  AddRaggedRowOps(ops);
  AddSetOps(ops);
  AddSparseArithmeticOps(ops);
  AddSparseMergeOps(ops);
  AddSparsePieceOps(ops);
  AddSparseRecordOps(ops);
  AddSparseTensorOps(ops);
}

}  // namespace runnel
