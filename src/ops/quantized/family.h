#pragma once

#include "runtime/registry.h"

namespace runnel {

void AddFakeQuantOps(OpRegistry& ops);
void AddQuantizeOps(OpRegistry& ops);
void AddQuantizedArithmeticOps(OpRegistry& ops);
void AddQuantizedImageOps(OpRegistry& ops);

inline void AddQuantizedOps(OpRegistry& ops) {
  AddFakeQuantOps(ops);
  AddQuantizeOps(ops);
  AddQuantizedArithmeticOps(ops);
  AddQuantizedImageOps(ops);
}

}  // namespace runnel
