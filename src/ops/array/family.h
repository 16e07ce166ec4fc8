#pragma once

#include "runtime/registry.h"

namespace runnel {

void AddBlockOps(OpRegistry& ops);
void AddDiagonalOps(OpRegistry& ops);
void AddFillOps(OpRegistry& ops);
void AddGatherOps(OpRegistry& ops);
void AddJoinAndSplitOps(OpRegistry& ops);
void AddPadOps(OpRegistry& ops);
void AddReorderOps(OpRegistry& ops);
void AddScatterOps(OpRegistry& ops);
void AddSearchOps(OpRegistry& ops);
void AddShapeOps(OpRegistry& ops);
void AddSliceOps(OpRegistry& ops);

inline void AddArrayOps(OpRegistry& ops) {
  AddBlockOps(ops);
  AddDiagonalOps(ops);
  AddFillOps(ops);
  AddGatherOps(ops);
  AddJoinAndSplitOps(ops);
  AddPadOps(ops);
  AddReorderOps(ops);
  AddScatterOps(ops);
  AddSearchOps(ops);
  AddShapeOps(ops);
  AddSliceOps(ops);
}

}  // namespace runnel
