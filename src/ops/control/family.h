#pragma once

#include "runtime/registry.h"

namespace runnel {

void AddDataflowOps(OpRegistry& ops);
void AddDebuggingOps(OpRegistry& ops);
void AddFunctionOps(OpRegistry& ops);
void AddOffloadedOps(OpRegistry& ops);
void AddTransferOps(OpRegistry& ops);
void AddWatchOps(OpRegistry& ops);

inline void AddControlOps(OpRegistry& ops) {
  AddDataflowOps(ops);
  AddDebuggingOps(ops);
  AddFunctionOps(ops);
  AddOffloadedOps(ops);
  AddTransferOps(ops);
  AddWatchOps(ops);
}

}  // namespace runnel
