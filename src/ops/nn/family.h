#pragma once

#include "runtime/registry.h"

namespace runnel {

void AddBatchNormOps(OpRegistry& ops);
void AddBiasOps(OpRegistry& ops);
void AddConvolutionOps(OpRegistry& ops);
void AddCtcDecoderOps(OpRegistry& ops);
void AddCtcLossOps(OpRegistry& ops);
void AddDataFormatOps(OpRegistry& ops);
void AddDilationOps(OpRegistry& ops);
void AddFractionalPoolingOps(OpRegistry& ops);
void AddGlobalNormOps(OpRegistry& ops);
void AddGruOps(OpRegistry& ops);
void AddLocalResponseOps(OpRegistry& ops);
void AddLossOps(OpRegistry& ops);
void AddLstmGradientOps(OpRegistry& ops);
void AddLstmOps(OpRegistry& ops);
void AddPatchOps(OpRegistry& ops);
void AddPoolingOps(OpRegistry& ops);
void DeclareGrapplerOps(OpRegistry& ops);

inline void AddNnOps(OpRegistry& ops) {
  AddBatchNormOps(ops);
  AddBiasOps(ops);
  AddConvolutionOps(ops);
  AddCtcDecoderOps(ops);
  AddCtcLossOps(ops);
  AddDataFormatOps(ops);
  AddDilationOps(ops);
  AddFractionalPoolingOps(ops);
  AddGlobalNormOps(ops);
  AddGruOps(ops);
  AddLocalResponseOps(ops);
  AddLossOps(ops);
  AddLstmGradientOps(ops);
  AddLstmOps(ops);
  AddPatchOps(ops);
  AddPoolingOps(ops);
  DeclareGrapplerOps(ops);
}

}  // namespace runnel
