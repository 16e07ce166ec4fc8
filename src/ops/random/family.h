#pragma once

#include "runtime/registry.h"

namespace runnel {

void AddBasicRandomOps(OpRegistry& ops);
void AddCandidateOps(OpRegistry& ops);
void AddIndexShuffleOp(OpRegistry& ops);
void AddRejectionSamplingOps(OpRegistry& ops);

inline void AddRandomOps(OpRegistry& ops) {
  AddBasicRandomOps(ops);
  AddCandidateOps(ops);
  AddIndexShuffleOp(ops);
  AddRejectionSamplingOps(ops);
}

}  // namespace runnel
