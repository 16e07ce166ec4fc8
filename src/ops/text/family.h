#pragma once

#include "runtime/registry.h"

namespace runnel {

void AddByteOps(OpRegistry& ops);
void AddCsvOps(OpRegistry& ops);
void AddFormatOps(OpRegistry& ops);
void AddHashOps(OpRegistry& ops);
void AddJoinOps(OpRegistry& ops);
void AddNumberTextOps(OpRegistry& ops);
void AddRegexOps(OpRegistry& ops);
void AddScriptOps(OpRegistry& ops);
void AddStringSplitOps(OpRegistry& ops);
void AddStringTransformOps(OpRegistry& ops);
void AddSubstringOps(OpRegistry& ops);
void AddUnicodeOps(OpRegistry& ops);

inline void AddTextOps(OpRegistry& ops) {
  AddByteOps(ops);
  AddCsvOps(ops);
  AddFormatOps(ops);
  AddHashOps(ops);
  AddJoinOps(ops);
  AddNumberTextOps(ops);
  AddRegexOps(ops);
  AddScriptOps(ops);
  AddStringSplitOps(ops);
  AddStringTransformOps(ops);
  AddSubstringOps(ops);
  AddUnicodeOps(ops);
}

}  // namespace runnel
