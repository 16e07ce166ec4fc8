#pragma once

#include "runtime/registry.h"

namespace runnel {

void AddCollectiveOps(OpRegistry& ops);

}  // namespace runnel
