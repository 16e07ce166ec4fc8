#pragma once

#include "runtime/registry.h"

namespace runnel {

void AddBoxOps(OpRegistry& ops);
void AddColourOps(OpRegistry& ops);
void AddCropOps(OpRegistry& ops);
void AddImageCodecOps(OpRegistry& ops);
void AddImageFilterOps(OpRegistry& ops);
void AddProjectionOps(OpRegistry& ops);
void AddRandomCropOps(OpRegistry& ops);
void AddResizeOps(OpRegistry& ops);
void AddSuppressionOps(OpRegistry& ops);

inline void AddImageOps(OpRegistry& ops) {
  AddBoxOps(ops);
  AddColourOps(ops);
  AddCropOps(ops);
  AddImageCodecOps(ops);
  AddImageFilterOps(ops);
  AddProjectionOps(ops);
  AddRandomCropOps(ops);
  AddResizeOps(ops);
  AddSuppressionOps(ops);
}

}  // namespace runnel
