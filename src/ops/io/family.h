#pragma once

#include "runtime/registry.h"

namespace runnel {

void AddCheckpointOps(OpRegistry& ops);
void AddExampleOps(OpRegistry& ops);
void AddFileOps(OpRegistry& ops);
void AddReaderOps(OpRegistry& ops);
void AddSequenceExampleOps(OpRegistry& ops);
void AddSerializationOps(OpRegistry& ops);
void AddSummaryOps(OpRegistry& ops);
void AddSummaryWriterOps(OpRegistry& ops);

inline void AddIoOps(OpRegistry& ops) {
  AddCheckpointOps(ops);
  AddExampleOps(ops);
  AddFileOps(ops);
  AddReaderOps(ops);
  AddSequenceExampleOps(ops);
  AddSerializationOps(ops);
  AddSummaryOps(ops);
  AddSummaryWriterOps(ops);
}

}  // namespace runnel
