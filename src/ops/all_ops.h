#pragma once

#include "runtime/registry.h"

namespace runnel {

// Every op that Runnel has.
const OpRegistry& AllOps();

}  // namespace runnel
