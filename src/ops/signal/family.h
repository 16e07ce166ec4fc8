#pragma once

#include "runtime/registry.h"

namespace runnel {

void AddAudioOps(OpRegistry& ops);
void AddFourierOps(OpRegistry& ops);
void AddWavOps(OpRegistry& ops);

inline void AddSignalOps(OpRegistry& ops) {
  AddAudioOps(ops);
  AddFourierOps(ops);
  AddWavOps(ops);
}

}  // namespace runnel
