#pragma once

#include "exec/registry.h"

namespace runnel {

void AddCollectiveOps(OpRegistry& ops);

}  // namespace runnel
